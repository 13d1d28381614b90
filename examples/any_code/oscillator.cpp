// A million Runge-Kutta steps of a pendulum, written with no thought for the tape.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>

using State = std::vector<double>;
double __enzyme_autodiff(void*, double, long);

State rates(const State& y, double stiffness) { return {y[1], -stiffness * std::sin(y[0])}; }

State plus(const State& y, double h, const State& k) {
    State sum(y.size());
    for (size_t i = 0; i < y.size(); ++i) sum[i] = y[i] + h * k[i];
    return sum;
}

double final_angle(double stiffness, long steps) {
    const double h = 10.0 / steps;
    State y = {1.0, 0.0};
    for (long step = 0; step < steps; ++step) {
        const State k1 = rates(y, stiffness), k2 = rates(plus(y, h / 2, k1), stiffness);
        const State k3 = rates(plus(y, h / 2, k2), stiffness), k4 = rates(plus(y, h, k3), stiffness);
        y = plus(plus(plus(plus(y, h / 6, k1), h / 3, k2), h / 3, k3), h / 6, k4);
        if (step % 250000 == 0) std::printf("step %ld: %.4f\n", step, y[0]);
    }
    return y[0];
}

int main(int argc, char** argv) {
    const long steps = argc > 1 ? std::atol(argv[1]) : 1000000;
    std::printf("slope %.10f\n", __enzyme_autodiff((void*)final_angle, 2.0, steps));
    return 0;
}
