// n2p2's symmetry functions, from the tables that n2p2.cpp describes. They have three forms:
//
//   radial   sum_j R(r_j)
//   wide     sum_{j<k} R(r_j) R(r_k) A(theta)
//   narrow   sum_{j<k} R(r_j) R(r_k) R(r_jk) A(theta)
//
// Behler's, J. Chem. Phys. 134, 074106 (2011), have R = exp(-eta (r - Rs)^2) f_c(r) and
// A = 2 ((1 + lambda cos theta) / 2)^zeta. In the compact ones of Bircher, Singraber and Dellago, Mach. Learn.
// Sci. Technol. 2, 035026 (2021), R and A are bumps: a core function of the distance from their middle.
// A weighted function takes all neighbours, each times its atomic number.

// An index that the compiler knows. Loops over those are written out, with the tables' numbers in the code.
template <int I>
using Fixed = std::integral_constant<int, I>;

template <class Index>
constexpr bool IS_FIXED = !std::is_same_v<Index, int>;

template <int FIRST, int LAST, class Visit>
void for_range(Fixed<FIRST>, Fixed<LAST>, Visit visit) {
    [&]<int... I>(std::integer_sequence<int, I...>) {
        (visit(Fixed<FIRST + I>()), ...);
    }(std::make_integer_sequence<int, LAST - FIRST>());
}

// Visits the members of a group, which run from FIRST[group] to FIRST[group + 1].
template <const int* FIRST, class Index, class Visit>
void for_members(Index group, Visit visit) {
    if constexpr (!IS_FIXED<Index>) {
        for (int i = FIRST[group]; i < FIRST[group + 1]; ++i) visit(i);
    } else {
        for_range(Fixed<FIRST[Index()]>(), Fixed<FIRST[Index() + 1]>(), visit);
    }
}

// Falls from 1 to 0 as x goes from 0 to 1. The numbers are those of `cutoff_type`.
template <int TYPE>
double core(double x) {
    if (TYPE == 1) return 0.5 + 0.5 * std::cos(M_PI * x);
    if (TYPE == 4) return std::exp(1.0 - 1.0 / std::fmax(1.0 - x * x, 1e-3));
    if (TYPE == 5) return 1.0 + x * x * (2.0 * x - 3.0);
    if (TYPE == 6) return 1.0 + x * x * x * (-10.0 + x * (15.0 - 6.0 * x));
    if (TYPE == 7) return 1.0 + square(x * x) * (-35.0 + x * (84.0 + x * (-70.0 + 20.0 * x)));
    return 1.0 + x * square(x * x) * (-126.0 + x * (420.0 + x * (-540.0 + x * (315.0 - 70.0 * x))));
}

inline double f_c(double r, double R) {
    if (CUTOFF_TYPE == 0) return r < R ? 1.0 : 0.0;
    if (CUTOFF_TYPE == 2 || CUTOFF_TYPE == 3) {
        const double x = 1.0 - 1.0 / R * r, t = std::tanh(x < 0.0 ? 0.0 : x);
        return (CUTOFF_TYPE == 3 ? std::pow(std::tanh(1.0), -3) : 1.0) * std::pow(t, 3);
    }
    if (CUTOFF_TYPE == 1 && CUTOFF_ALPHA == 0.0) return r < R ? core<1>(r / R) : 0.0;
    const double past = CUTOFF_ALPHA == 0.0 ? r : r > CUTOFF_ALPHA * R ? r - CUTOFF_ALPHA * R : 0.0;
    const double x = 1.0 / (R - CUTOFF_ALPHA * R) * past;
    return core<CUTOFF_TYPE>(x < 1.0 ? x : 1.0);
}

// It is 1 at x = 0, and 0 past -1 and 1. With no branch, functions that have one bump in common share it.
template <int CORE>
double bump(double x, bool asymmetry) {
    const double size = x < 0.0 ? -x : x, inside = size < 1.0 ? size : 1.0;
    return core<CORE>(asymmetry ? inside * (2.0 - inside) : inside);
}

// Calls visit(e, value) for each radial part e of a pattern, with its Gaussian of squares(Rs).
template <class Pattern, class Squares, class Visit>
void for_gaussians(Pattern pattern, Squares squares, Visit visit) {
    for_members<FIRST_PART>(pattern, [&](auto e) {
        const Part& part = PARTS[e];
        visit(e, IS_FIXED<Pattern> && part.scale == 0.0 ? 1.0 : std::exp(-part.scale * squares(part.center)));
    });
}

// The same with R(r).
template <int CORE, class Pattern, class Visit>
void for_parts(Pattern pattern, double r, Visit visit) {
    if constexpr (CORE) {
        for_members<FIRST_PART>(pattern, [&](auto e) {
            visit(e, bump<CORE>((r - PARTS[e].center) * PARTS[e].scale, PARTS[e].asymmetry));
        });
    } else {
        const double fade = f_c(r, CUTOFFS[pattern]);
        const auto squares = [&](double Rs) { return square(r - Rs); };
        for_gaussians(pattern, squares, [&](auto e, double g) { visit(e, fade * g); });
    }
}

template <int CORE>
double angular(const Angle& angle, double cosine, double theta) {
    if (CORE) return bump<CORE>((theta - angle.a) * angle.b, false);
    const double base = 1.0 + angle.a * cosine;
    return std::pow(std::fabs(angle.a) <= 1.0 || base > 0.0 ? base : 0.0, angle.b);
}

struct Neighbor {
    Vector direction;
    double r, weight;
    double R[SLOTS];  // What the angular functions need of it.
};

// The neighbours, in a column for each element and perhaps one for all.
constexpr int CHANNELS = ELEMENTS + WEIGHTED;

struct Neighbors {
    Neighbor (*at)[CHANNELS];
    const int* count;
    int n;

    // The end of the last one that is in range. The runtime puts near ones first.
    int end(int channel, double cutoff) const {
        int end = 0;
        for (int j = 0; j < std::min(count[channel], n); ++j)
            if (at[j][channel].r < cutoff) end = j + 1;
        return std::min(end, n);
    }
};

// Calls visit(f) for each function of a radial part, counted from the first of the pattern.
template <class Pattern, class Index, class Visit>
void for_functions(Pattern pattern, Index e, Visit visit) {
    for_members<FIRST_ANGLE>(e, [&](int f) { visit(f - FIRST_ANGLE[FIRST_PART[pattern]], ANGLES[f]); });
}

template <class Pattern>
void put(Pattern pattern, const Use& use, const double* sums, double* G) {
    for_members<FIRST_PART>(pattern, [&](auto e) {
        for_functions(pattern, e, [&](int f, const Angle& angle) {
            G[COLUMNS[use.column + f]] += angle.factor * sums[f];
        });
    });
}

template <int FORM, int CORE, class Pattern>
void visit_neighbors(Pattern pattern, const Use& use, const Neighbors& all, double* G) {
    double sums[MOST_FUNCTIONS] = {};
    for (int j = 0; j < std::min(all.count[use.first], all.n); ++j) {
        Neighbor& a = all.at[j][use.first];
        if (a.r >= CUTOFFS[pattern]) continue;
        const double weight = WEIGHTED ? a.weight : 1.0;
        for_parts<CORE>(pattern, a.r, [&](auto e, double R) {
            if (FORM == TABLE) a.R[use.first_slot + e - FIRST_PART[pattern]] = weight * R;
            if (FORM == RADIAL) for_functions(pattern, e, [&](int f, const Angle&) { sums[f] += weight * R; });
        });
    }
    if (FORM == RADIAL) put(pattern, use, sums, G);
}

template <int FORM, int CORE, class Pattern>
void visit_triplets(Pattern pattern, const Use& use, const Neighbors& all, double* G) {
    // Rounding must not take a collinear triplet past 1, and its slope by the angle must stay finite.
    constexpr double NEARLY_1 = 1.0 - 0x1p-49;
    const int first_end = all.end(use.first, CUTOFFS[pattern]), second_end = all.end(use.second, CUTOFFS[pattern]);
    double sums[MOST_FUNCTIONS] = {};
    for (int j = 0; j < first_end; ++j) {
        const Neighbor& a = all.at[j][use.first];
        const Vector direction = NEARLY_1 * a.direction;
        double own[MOST_FUNCTIONS] = {};  // Less the factor R(r_j).
        for (int k = 0; k < (TWO_LISTS[pattern] ? second_end : j); ++k) {
            const Neighbor& b = all.at[k][use.second];
            const double cosine = dot(direction, b.direction), theta = CORE ? std::acos(cosine) : 0.0;
            const double legs = a.r * a.r + b.r * b.r, r2 = legs - 2.0 * a.r * b.r * cosine, r = std::sqrt(r2);
            const auto R_k = [&](int e) { return b.R[use.second_slot + e - FIRST_PART[pattern]]; };
            const auto add = [&](auto e, double radial) {
                for_functions(pattern, e, [&](int f, const Angle& angle) {
                    own[f] += radial * angular<CORE>(angle, cosine, theta);
                });
            };
            if constexpr (FORM == WIDE) {
                for_members<FIRST_PART>(pattern, [&](auto e) { add(e, R_k(e)); });
            } else if constexpr (CORE) {
                for_parts<CORE>(pattern, r, [&](auto e, double R_jk) { add(e, R_k(e) * R_jk); });
            } else {
                // The three Gaussians of a triangle are one, so a neighbour's table has only its f_c.
                const double fade = R_k(FIRST_PART[pattern]) * f_c(r, CUTOFFS[pattern]);
                const auto squares = [&](double Rs) {
                    return Rs == 0.0 ? legs + r2 : legs + r2 + Rs * (3.0 * Rs - 2.0 * (a.r + b.r + r));
                };
                for_gaussians(pattern, squares, [&](auto e, double g) { add(e, fade * g); });
            }
        }
        for_members<FIRST_PART>(pattern, [&](auto e) {
            const double R_j = a.R[use.first_slot + (FORM == NARROW && !CORE ? 0 : e - FIRST_PART[pattern])];
            for_functions(pattern, e, [&](int f, const Angle&) { sums[f] += R_j * own[f]; });
        });
    }
    put(pattern, use, sums, G);
}

inline void symmetry_functions(int n, const double* r, const int* species, int element, double per_length, double* G) {
    Neighbor at[n + 1][CHANNELS];
    std::memset(at, 0, sizeof at);
    int count[CHANNELS] = {};
    for (int j = 0; j < n; ++j) {
        const Vector d = neighbor(r, j);
        const double length = norm(d);
        const auto place = [&](Neighbor& a, double weight) {
            a.direction = d / length;
            a.r = per_length * length;
            if (WEIGHTED) a.weight = weight;
        };
        const int channel = ELEMENT_OF[species[j]];
        place(at[ELEMENTS > 1 ? count[channel]++ : j][channel], 1.0);
        if (WEIGHTED) place(at[j][CHANNELS - 1], ATOMIC_NUMBERS[species[j]]);
    }
    if (WEIGHTED) count[CHANNELS - 1] = n;
    if (ELEMENTS == 1) count[0] = n;

    const Neighbors all{at, count, n};
    for_range(Fixed<0>(), Fixed<LOOP_COUNT>(), [&](auto i) {
        constexpr Loop loop = LOOPS[i];
        const auto add = [&](auto pattern) {
            for_members<FIRST_USE>(int(pattern), [&](int u) {
                if (USES[u].center != element) return;
                if constexpr (loop.form == TABLE || loop.form == RADIAL) {
                    visit_neighbors<loop.form, loop.core>(pattern, USES[u], all, G);
                } else {
                    visit_triplets<loop.form, loop.core>(pattern, USES[u], all, G);
                }
            });
        };
        if constexpr (loop.has_own_code) {
            add(Fixed<loop.first>());
        } else {
            for (int pattern = loop.first; pattern < LOOPS[i + 1].first; ++pattern) add(pattern);
        }
    });
}
