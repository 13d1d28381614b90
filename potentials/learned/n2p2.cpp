// n2p2's second-generation potential, Singraber, Behler and Dellago, J. Chem. Theory Comput. 15, 1827 (2019):
//   E_i = network_of_its_element(scale G + shift) / conv_energy + mean_energy + atom_energy
// n2p2_functions.hpp has the symmetry functions G. All is in the model's own units, up to the last step.
#include <algorithm>
#include <cstring>
#include <utility>

#include "network.hpp"

using namespace ld;

enum Form { TABLE, RADIAL, NARROW, WIDE };
enum Activation { LINEAR, TANH, LOGISTIC, SOFTPLUS, RELU, GAUSSIAN, COS, REVERSE_LOGISTIC, EXP, HARMONIC };

// A *pattern* is a set of functions that one loop over neighbours computes: some radial PARTS, each with its
// ANGLES. A loop serves the patterns from its `first` to that of the next loop. Patterns of the form TABLE
// come first, and fill the slots in which each neighbour has its R for the angular ones.
struct Loop {
    int form, core, has_own_code, first;
};

// A Gaussian has Rs and eta. A compact function has its middle, the inverse of its half width, and an
// asymmetry of 0 or 1.
struct Part {
    double center, scale, asymmetry;
};

// Lambda and zeta, or a compact function's middle and inverse half width. The factor is on the whole sum.
struct Angle {
    double a, b, factor;
};

// A pattern for one element of the centre and one or two of the neighbours, where ELEMENTS stands for all.
// Its functions go to the COLUMNS from `column` on.
struct Use {
    int center, first, second, column, first_slot, second_slot;
};

struct Layer {
    int inputs, outputs, activation;
};

#include "n2p2_tables.hpp"

// The tables come first.
#include "n2p2_functions.hpp"

// Each element's weights are those of its layers, and then its atom_energy.
struct Parameters {
    double weights[FIRST_WEIGHT[ELEMENTS]], per_length, energy_unit, per_conv_energy, mean_energy;
    struct {
        double scale, shift;
    } inputs[ELEMENTS][WIDEST];
};

static double activated(int activation, double x) {
    switch (activation) {
        case TANH: return std::tanh(x);
        case LOGISTIC: return network::sigmoid(x);
        case SOFTPLUS: return network::softplus(x, 1.0, 40.0);
        case RELU: return x > 0.0 ? x : 0.0;
        case GAUSSIAN: return std::exp(-0.5 * x * x);
        case COS: return std::cos(x);
        case REVERSE_LOGISTIC: return network::sigmoid(-x);
        case EXP: return std::exp(-x);
        case HARMONIC: return x * x;
        default: return x;
    }
}

// The output of the layers from L to before END.
template <int L, int END>
static double propagated(const double* w, const double* x) {
    if constexpr (L == END) {
        return x[0];
    } else {
        constexpr int IN = LAYERS[L].inputs, OUT = LAYERS[L].outputs;
        double sums[OUT], y[OUT];
        network::linear<OUT, IN>(w, x, sums);
        for (int i = 0; i < OUT; ++i) y[i] = activated(LAYERS[L].activation, sums[i] / (NORMALIZE_NODES ? IN : 1));
        return propagated<L + 1, END>(w + OUT * (IN + 1), y);
    }
}

extern "C" double energy(int n, const double* r, const int* species, int center, const double* parameters) {
    const Parameters& p = view<Parameters>(parameters);
    const int element = ELEMENT_OF[center];
    double G[WIDEST] = {}, x[WIDEST], output = 0.0;
    symmetry_functions(n, r, species, element, p.per_length, G);
    for (int i = 0; i < WIDEST; ++i) x[i] = p.inputs[element][i].scale * G[i] + p.inputs[element][i].shift;
    for_range(Fixed<0>(), Fixed<SHAPE_COUNT>(), [&](auto shape) {
        if (shape == SHAPE_OF[element])
            output = propagated<FIRST_LAYER[shape], FIRST_LAYER[shape + 1]>(p.weights + FIRST_WEIGHT[element], x);
    });
    return p.energy_unit * (p.per_conv_energy * output + p.mean_energy + p.weights[FIRST_WEIGHT[element + 1] - 1]);
}
