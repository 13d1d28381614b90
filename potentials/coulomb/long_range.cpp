// The long-ranged part of Coulomb's law, as routines: functions from one array, `in`, to another, `out`.
// Every `in` starts with the nine entries of the strain. Each `out` arrives filled with zeros.
//
// `waves` or `spread` turns the charges into a density, and `reciprocal` its Fourier modes into the energy.
// For a molecule, `direct` does it all.
#include <cstdlib>

#include "box.hpp"
#include "series.hpp"

#define ROUTINE(name) \
    extern "C" void name(const Sizes& sizes, const Setting& setting, const double* table, const double* in, double* out)

// Here `in` goes on with the charges, and then the positions.
struct Atoms {
    const double *charges, *positions;

    Atoms(const Sizes& sizes, const double* in) : charges(in + 9), positions(in + 9 + sizes.atoms) {}
    Vector position(long i) const { return {positions[3 * i], positions[3 * i + 1], positions[3 * i + 2]}; }
};

// The smooth part includes each charge's energy with itself, which this takes out again.
static double self_energy(const Setting& setting, double q) {
    return -setting.strength * setting.center * q * q / 2;
}

ROUTINE(direct) {
    const Atoms atoms(sizes, in);
    const long n = sizes.atoms;
    double *const x = static_cast<double*>(std::malloc(3 * n * sizeof(double))), *const y = x + n, *const z = y + n;
    for (long i = 0; i < n; ++i) {
        const Vector p = strained(atoms.position(i), in);
        x[i] = p.x, y[i] = p.y, z[i] = p.z;
    }
    for (long i = 0; i < n; ++i) {
        double potential = 0;
        for (long j = 0; j < i; ++j)
            potential += atoms.charges[j] / norm(Vector{x[j] - x[i], y[j] - y[i], z[j] - z[i]});
        out[0] += setting.strength * atoms.charges[i] * potential;
    }
    std::free(x);
}

struct Complex {
    double re, im;
};

static Complex operator*(Complex a, Complex b) { return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}; }

// Ewald, Ann. Phys. 369, 253 (1921). `out` is the self-energy, and then the complex sums of
// q exp(-i k x), for the indices [-H, H][-K, K][0, L].
ROUTINE(waves) {
    const Atoms atoms(sizes, in);
    const Box box(sizes, setting, in);
    const Vector a = box.unstrained(0, in), b = box.unstrained(1, in), c = box.unstrained(2, in);
    const long H = sizes.grid[0], K = sizes.grid[1], L = sizes.grid[2];
    for (long i = 0; i < sizes.atoms; ++i) {
        const Vector x = atoms.position(i);
        const auto wave = [&](const Vector& dual, long index) {
            const double phase = -2 * PI * index * dot(x, dual);
            return Complex{std::cos(phase), std::sin(phase)};
        };
        Complex along_b[2 * K + 1], along_c[L + 1];
        for (long k = 0; k <= K; ++k) {
            const Complex w = wave(b, k);
            along_b[K - k] = {w.re, -w.im};
            along_b[K + k] = w;
        }
        for (long l = 0; l <= L; ++l) along_c[l] = wave(c, l);
        for (long h = 0; h <= 2 * H; ++h) {
            const Complex first = Complex{atoms.charges[i], 0} * wave(a, h - H);
            for (long k = 0; k <= 2 * K; ++k) {
                const Complex second = first * along_b[k];
                double* const row = out + 1 + 2 * (h * (2 * K + 1) + k) * (L + 1);
                for (long l = 0; l <= L; ++l) {
                    const Complex term = second * along_c[l];
                    row[2 * l] += term.re;
                    row[2 * l + 1] += term.im;
                }
            }
        }
        out[0] += self_energy(setting, atoms.charges[i]);
    }
}

// The cardinal B-spline of order P, at the P points of an axis that a charge reaches.
// `table` holds its P polynomial pieces, [power][point], in the offset from the middle of a mesh cell.
template <int P>
struct Spline {
    long first;
    double weights[P];

    Spline(double fraction, long points, const double* table) {
        const double u = (fraction - std::floor(fraction)) * points, cell = std::floor(u);
        first = cell < points ? static_cast<long>(cell) : 0;
#pragma unroll
        for (int k = 0; k < P; ++k) {
            double sum = 0;
#pragma unroll
            for (int power = P - 1; power >= 0; --power) sum = sum * (u - cell - 0.5) + table[power * P + k];
            weights[k] = sum;
        }
    }
};

// Essmann et al., J. Chem. Phys. 103, 8577 (1995). `out` is the self-energy, and then the mesh, which has
// P - 1 more points along each axis for the charge that wraps around.
template <int P>
static void spread(const Sizes& sizes, const Setting& setting, const double* table, const double* in, double* out) {
    const Atoms atoms(sizes, in);
    const Box box(sizes, setting, in);
    const Vector a = box.unstrained(0, in), b = box.unstrained(1, in), c = box.unstrained(2, in);
    const long rows = sizes.grid[1] + P - 1, length = sizes.grid[2] + P - 1;
    for (long i = 0; i < sizes.atoms; ++i) {
        const Vector x = atoms.position(i);
        const Spline<P> u(dot(x, a), sizes.grid[0], table), v(dot(x, b), sizes.grid[1], table),
            w(dot(x, c), sizes.grid[2], table);
        double* const corner = out + 1 + (u.first * rows + v.first) * length + w.first;
        // With a copy of both factors for each point of a row, the derivative works on whole rows too.
        double first[P][P], second[P][P];
        for (int h = 0; h < P; ++h) {
            for (int l = 0; l < P; ++l) {
                first[h][l] = atoms.charges[i] * u.weights[h] * w.weights[l];
                second[h][l] = v.weights[h];
            }
        }
        for (int h = 0; h < P; ++h) {
            for (int k = 0; k < P; ++k) {
                for (int l = 0; l < P; ++l) corner[(h * rows + k) * length + l] += first[h][l] * second[k][l];
            }
        }
        out[0] += self_energy(setting, atoms.charges[i]);
    }
}

ROUTINE(spread4) { spread<4>(sizes, setting, table, in, out); }
ROUTINE(spread6) { spread<6>(sizes, setting, table, in, out); }
ROUTINE(spread8) { spread<8>(sizes, setting, table, in, out); }
ROUTINE(spread12) { spread<12>(sizes, setting, table, in, out); }

// The Fourier transform of the near part, over 4 pi.
static double near(const Setting& setting, double k2) {
    return setting.radius * setting.radius * series(setting.spectrum, 2 / setting.outer * k2 - 1);
}

// Falls from 1 at t = 0 to 0 at t = 1, with two continuous derivatives.
static double fade(double t) {
    const double u = t > 0 ? (t < 1 ? t : 1) : 0;
    return 1 - u * u * u * (10 - u * (15 - 6 * u));
}

// The Fourier transform of the interaction at k = 0. In a crystal it stands for a uniform background. Along
// open axes Coulomb's law is cut off at half the box, which keeps the copies apart and leaves all else exact.
static double at_origin(const Sizes& sizes, const Setting& setting, const Box& box) {
    const double R = box.width / 2;
    if (sizes.periodic == 0) return 2 * PI * R * R;
    if (sizes.periodic == 1) return R * R * (PI - 8 * std::log(R));
    if (sizes.periodic == 2) return -2 * PI * R * R;
    return -4 * PI * near(setting, 0);
}

// `table` holds five arrays, with an entry for each mode but k = 0: its three indices, the product of the factors
// that no strain changes, and (-1)^l.
template <bool slab>
static void add_modes(const Sizes& sizes, const Setting& setting, const Box& box, const double* table,
                      const double* density, double* out) {
    const long n = sizes.modes;
    const double steepness = 1 / (setting.outer - setting.inner), scale = 2 * PI * setting.strength / box.volume;
    const Vector a = 2 * PI * box.dual[0], b = 2 * PI * box.dual[1], c = 2 * PI * box.dual[2];
    for (long m = 0; m < n; ++m) {
        const double h = table[m], k = table[n + m], l = table[2 * n + m];
        const Vector planar = h * a + k * b, wave = planar + l * c;
        const double k2 = dot(wave, wave);
        double influence = (1 / k2 - near(setting, k2)) * fade((k2 - setting.inner) * steepness);
        if (slab) influence *= 1 - table[4 * n + m] * (h == 0 && k == 0 ? 1 : std::exp(-norm(planar) * box.width / 2));
        *out += scale * table[3 * n + m] * influence * (ld::square(density[2 * m]) + ld::square(density[2 * m + 1]));
    }
}

// `in` goes on with the self-energy, and then the complex density in the mode k = 0 and in the others.
ROUTINE(reciprocal) {
    const Box box(sizes, setting, in);
    *out += in[9] + setting.strength * at_origin(sizes, setting, box) * in[10] * in[10] / (2 * box.volume);
    if (sizes.periodic == 2) {
        add_modes<true>(sizes, setting, box, table, in + 12, out);
    } else {
        add_modes<false>(sizes, setting, box, table, in + 12, out);
    }
}
