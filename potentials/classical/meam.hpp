// What the modified embedded-atom method's energy and its reference structures share.
#pragma once
#include "kernel.hpp"

using namespace ld;

constexpr int S = LD_SPECIES;

// Arrays over pairs are symmetric. Cmin and Cmax are by [i][j][the atom that screens them].
struct Parameters {
    double beta[S][4], t[S][3], A[S], rho0[S];
    double Ec[S][S], alpha[S][S], re[S][S], attrac[S][S], repuls[S][S], theta[S][S];
    double Cmin[S][S][S], Cmax[S][S][S];
    double rc, delr, gsmooth_factor;
    // Whole numbers. `rank` is an element's place in the parameter file, on which some lattices depend.
    double ibar[S], atomic_number[S], rank[S], lattice[S][S], nn2[S][S], zbl[S][S];
    double augt1, ialloy, mixture_ref_t, erose_form, emb_lin_neg, bkgd_dyn;
};

// From 0 at x = 0 to 1 at x = 1.
static double f_c(double x) {
    if (x >= 1) return 1.0;
    if (x <= 0) return 0.0;
    return square(1 - square(square(1 - x)));
}

// An element's embedding energy, as a function of the densities at one of its atoms.
struct Embedding {
    double strength, negative_slope, ibar, gsmooth;
    // The reference density is `background`, and if `mixed` also G of the atom's mean t times `shape`.
    double background, mixed, shape[3];

    double G(double Gamma) const {
        if (ibar == 1) return std::exp(std::fmin(Gamma / 2, 200.0));
        if (ibar == 3) return 2 / (1 + std::exp(-std::fmax(Gamma, -300.0)));
        if (ibar == -5) return Gamma < -1 ? -std::sqrt(-1 - Gamma) : std::sqrt(1 + Gamma);
        const double joint = -gsmooth / (gsmooth + 1);
        if (Gamma < joint) return std::pow(joint / Gamma, gsmooth / 2) / std::sqrt(gsmooth + 1);
        return std::sqrt(1 + Gamma);
    }

    double F(double rho) const { return rho > 0 ? strength * rho * std::log(rho) : negative_slope * rho; }

    // `squares` are those of the three angular densities.
    double operator()(double rho0, const double* t, const double* squares) const {
        if (!(rho0 > 1e-60)) return 0.0;
        double rho = rho0 * G((t[0] * squares[0] + t[1] * squares[1] + t[2] * squares[2]) / square(rho0)) / background;
        if (mixed > 0) rho /= G(t[0] * shape[0] + t[1] * shape[1] + t[2] * shape[2]);
        return F(rho);
    }
};
