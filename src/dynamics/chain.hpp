// A Nosé–Hoover chain: Martyna, Klein and Tuckerman, J. Chem. Phys. 97, 2635 (1992).
#pragma once

#include <cmath>
#include <vector>

namespace ld {

struct Chain {
    struct Link {
        double position, momentum, inverse_mass;
        double damping = 1;  // What the next link does to this one's momentum in a quarter of a substep.
    };

    std::vector<Link> links;  // None for no thermostat.
    double kT = 0, freedoms = 0;
    int loops = 1;

    // Moves on by `time`, coupled to momenta with this Σ p²/m. Returns the factor that those shrink or grow by.
    double advance(double squares, double time) {
        // Yoshida's weights, Phys. Lett. A 150, 262 (1990): the outer one is 1 / (2 - ∛2).
        constexpr double outer = 1.3512071919596578, weights[] = {outer, 1 - 2 * outer, outer};
        const int last = static_cast<int>(links.size()) - 1;
        double scale = 1;
        for (int loop = 0; loop < loops && last >= 0; ++loop) {
            for (const double weight : weights) {
                const double delta = weight * time / loops;
                const auto push = [&](int j) {
                    const double force = j ? links[j - 1].momentum * velocity(j - 1) - kT
                                           : squares * scale * scale - freedoms * kT;
                    Link& link = links[j];
                    link.momentum = (link.momentum * link.damping + delta / 2 * force) * link.damping;
                };
                for (int j = last; j >= 0; --j) {
                    if (j < last) links[j].damping = exp(-delta / 4 * velocity(j + 1));
                    push(j);
                    links[j].position += delta * velocity(j);
                }
                scale *= exp(-delta * velocity(0));
                for (int j = 0; j <= last; ++j) push(j);
            }
        }
        return scale;
    }

    bool is_finite() const {
        double sum = 0;
        for (const Link& link : links) sum += link.position + link.momentum;
        return std::isfinite(sum);
    }

private:
    double velocity(int j) const { return links[j].momentum * links[j].inverse_mass; }

    // Each one waits for the last, so in a small cell the library's would show.
    static double exp(double x) {
        if (!(std::abs(x) < 1.0 / 64)) return std::exp(x);
        const double s = x * x;
        return 1 + (x + s * ((1.0 / 2 + x * (1.0 / 6)) +
                             s * ((1.0 / 24 + x * (1.0 / 120)) + s * (1.0 / 720 + x * (1.0 / 5040)))));
    }
};

}  // namespace ld
