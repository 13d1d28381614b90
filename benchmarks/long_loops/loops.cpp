// `./loops NAME function|gradient` prints the result, the seconds of processor time, and the peak memory in kB.
#include <ctime>
#include <fstream>
#include <string>

#define main example
#include "../../examples/any_code/oscillator.cpp"
#undef main

double heat(double conductivity, long steps) {
    const long side = 256;
    State u(side * side);
    for (long i = 0; i < side * side; ++i) u[i] = 1 + 0.5 * std::sin(0.01 * i);
    State next = u;
    for (long step = 0; step < steps; ++step) {
        for (long i = 1; i < side - 1; ++i)
            for (long j = 1; j < side - 1; ++j) {
                const double* at = &u[i * side + j];
                next[i * side + j] = *at + 0.05 * conductivity * *at * (at[-1] + at[1] + at[-side] + at[side] - 4 * *at);
            }
        u.swap(next);
    }
    return u[side * side / 2 + side / 2];
}

double duffing(double stiffness, long steps) {
    double x = 1, v = 0;
    for (long step = 0; step < steps; ++step) x += 1e-6 * v, v -= 1e-6 * stiffness * x * x * x;
    return x;
}

#define RUN(f, steps) (is_gradient ? __enzyme_autodiff((void*)f, parameter, steps) : f(parameter, steps))

int main(int, char** argv) {
    const std::string name = argv[1];
    const bool is_gradient = argv[2][0] == 'g';
    volatile double parameter = 2.0;
    const double result = name == "pendulum" ? RUN(final_angle, 1000000) : name == "heat" ? RUN(heat, 2000) : RUN(duffing, 50000000);
    const double seconds = double(std::clock()) / CLOCKS_PER_SEC;
    std::ifstream status("/proc/self/status");
    std::string word;
    while (status >> word && word != "VmHWM:") {}
    status >> word;
    std::printf("%.17g %g %s\n", result, seconds, word.c_str());
}
