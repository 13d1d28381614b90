"""Kernels that lean on the C++ library, against g++ and finite differences."""

import pytest

from tests.compiler.kernels.gangs import reference, source
from tests.compiler.kernels.test_kernels_differentiate import LENGTH, check_gradient

STYLES = {
    "sorted pairs": """
        ENERGY {
            std::vector<std::pair<double, int>> near;
            for (int j = 0; j < n; ++j) near.emplace_back(length(r + 3 * j), j);
            std::sort(near.begin(), near.end());
            double e = 0;
            for (int k = 0; k < n; ++k) e += p[species[near[k].second]] / (k + 1) / near[k].first;
            return e;
        }""",
    "virtual functions": """
        #include <functional>
        #include <memory>
        struct Term { virtual double at(double) const = 0; virtual ~Term() {} };
        struct Square : Term { double at(double x) const override { return x * x; } };
        struct Inverse : Term { double at(double x) const override { return 1 / x; } };
        ENERGY {
            std::unique_ptr<Term> term(n % 2 ? (Term*)new Square : new Inverse);
            std::function<double(double)> f = [&](double x) { return p[1] * term->at(x); };
            double e = 0;
            for (int j = 0; j < n; ++j) e += f(length(r + 3 * j));
            return e;
        }""",
    "vectors assigned in a loop": """
        ENERGY {
            std::vector<double> q(n, 0.0), next(n);
            double change;
            int rounds = 0;
            do {
                change = 0;
                for (int j = 0; j < n; ++j) {
                    next[j] = p[species[j]];
                    for (int k = 0; k < n; ++k)
                        if (k != j) next[j] -= 0.03 * q[k] * std::exp(-r[3 * j] * r[3 * k] / 4);
                    change = std::fmax(change, std::fabs(next[j] - q[j]));
                }
                q = next;
            } while (change > 1e-15 && ++rounds < 99);
            return std::accumulate(q.begin(), q.end(), 0.0);
        }""",
    "hash table": """
        #include <unordered_map>
        ENERGY {
            std::unordered_map<int, double> density;
            for (int j = 0; j < n; ++j) density[j % 5] += p[0] / length(r + 3 * j);
            double e = 0;
            for (auto& [key, rho] : density) e += (key + 1) * std::sqrt(rho);
            return e;
        }""",
    "long double": """
        ENERGY {
            long double e = 0;
            for (int j = 0; j < n; ++j) {
                const long double d = length(r + 3 * j);
                e += std::exp(-p[0] * d) + std::pow(d, p[1]) + erfl(d) + std::nexttoward(r[j], 9);
            }
            return e;
        }""",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", STYLES)
def test_gradient(name, tmp_path):
    kernel = source(LENGTH + STYLES[name])
    check_gradient(kernel, reference(kernel, tmp_path))
