// How cutoffs follow the parameters. Each rule mirrors one calculator's `_cutoffs`, with its checks.
#include <algorithm>
#include <cmath>

#include "errors.hpp"
#include "model.hpp"

namespace ld {
namespace {

class Named {
public:
    explicit Named(const std::vector<double>& flat) : flat_(flat) {}

    // Empty if the model has no such parameter.
    std::vector<double> operator[](const std::string& name) const {
        for (const Published& entry : contents().published) {
            if (name == entry.name) return {&flat_[entry.begin], &flat_[entry.begin] + entry.size};
        }
        return {};
    }

private:
    const std::vector<double>& flat_;
};

void require(bool holds, const std::string& name, const std::string& rule, double value) {
    if (!holds) throw InputError(name + " must " + rule + ", but is " + show(value));
}

std::vector<double> one_cutoff(const Named& p, int species) {
    const double cutoff = p["cutoff"].at(0);
    require(cutoff > 0, "cutoff", "be positive", cutoff);
    return std::vector<double>(species * species, cutoff);
}

std::vector<double> stillinger_weber(const Named& p, int species) {
    const auto sigma = p["sigma"], a = p["a"], gamma = p["gamma"], tol = p["tol"];
    std::vector<double> cutoffs;
    for (int ij = 0; ij < species * species; ++ij) {
        const int ijj = ij * species + ij % species;
        require(sigma[ijj] >= 0, "sigma", "not be negative", sigma[ijj]);
        require(a[ijj] >= 0, "a", "not be negative", a[ijj]);
        require(gamma[ijj] >= 0, "gamma", "not be negative", gamma[ijj]);
        const double trim = tol[ijj] > 0 ? std::min(gamma[ijj], 1.0) / std::log(std::min(tol[ijj], 0.01)) : 0;
        cutoffs.push_back(std::max(a[ijj] * sigma[ijj] + trim * sigma[ijj], 0.0));
    }
    return cutoffs;
}

std::vector<double> tersoff(const Named& p, int species) {
    const auto R = p["R"], D = p["D"], m = p["m"], d = p["d"], n = p["n"], beta = p["beta"],
               gamma = p["gamma"];
    std::vector<double> cutoffs(species * species, 0.0);
    for (int ijk = 0; ijk < species * species * species; ++ijk) {
        const int i = ijk / species / species, j = ijk / species % species, k = ijk % species;
        const int ijj = ijk - k + j;
        const bool used = R[ijk] + D[ijk] > 0 && R[ijj] + D[ijj] > 0, bond = used && j == k;
        require(m[ijk] == 1 || m[ijk] == 3, "m", "be 1 or 3", m[ijk]);
        require(!used || d[ijk] != 0, "d", "differ from 0", d[ijk]);
        require(!bond || n[ijk] >= 0, "n", "not be negative", n[ijk]);
        require(!bond || beta[ijk] >= 0, "beta", "not be negative", beta[ijk]);
        require(!used || gamma[ijk] >= 0, "gamma", "not be negative", gamma[ijk]);
        cutoffs[i * species + k] = std::max(cutoffs[i * species + k], R[ijk] + D[ijk]);
    }
    return cutoffs;
}

std::vector<double> snap(const Named& p) {
    for (const char* name : {"rcutfac", "radii", "zbl_inner"}) {
        for (const double value : p[name]) require(value > 0, name, "be positive", value);
    }
    for (const double value : p["dinner"]) require(value >= 0, "dinner", "not be negative", value);
    const auto radii = p["radii"], inner = p["zbl_inner"], outer = p["zbl_outer"];
    if (!outer.empty()) require(inner[0] <= outer[0], "zbl_inner", "not exceed zbl_outer", inner[0]);
    const double rcutfac = p["rcutfac"][0], rmin0 = p["rmin0"][0];
    std::vector<double> cutoffs;
    for (const double first : radii) {
        for (const double second : radii) {
            const double reach = rcutfac * (first + second);
            require(rmin0 < reach, "rmin0", "be below the shortest cutoff", rmin0);
            cutoffs.push_back(outer.empty() ? reach : std::max(reach, outer[0]));
        }
    }
    return cutoffs;
}

// A neural potential's descriptor keeps its hyperparameters.
std::vector<double> fixed(const Named& p) {
    const std::vector<double>& cutoffs = contents().cutoffs;
    const auto ranges = p["repulsion"];
    for (size_t k = 0; k < ranges.size(); ++k) {
        require(ranges[k] > 0 && ranges[k] <= cutoffs.at(k), "repulsion", "be positive and within the cutoff",
                ranges[k]);
    }
    return cutoffs;
}

}  // namespace

std::vector<double> pair_cutoffs(const std::vector<double>& parameters) {
    const Named named(parameters);
    for (const Published& entry : contents().published) {
        for (int k = entry.begin; k < entry.begin + entry.size; ++k) {
            if (!std::isfinite(parameters[k])) require(false, entry.name, "be finite", parameters[k]);
        }
    }
    const std::string rule = contents().cutoff_rule;
    const auto species = static_cast<int>(contents().species.size());
    if (rule == "cutoff") return one_cutoff(named, species);
    if (rule == "sw") return stillinger_weber(named, species);
    if (rule == "tersoff") return tersoff(named, species);
    if (rule == "snap") return snap(named);
    if (rule == "fixed") return fixed(named);
    throw InputError("there is no cutoff rule '" + rule + "'");
}

}  // namespace ld
