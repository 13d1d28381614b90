// Polynomials of many variables and many terms, which tables describe: ACE's densities and MTP's energy.
//
// An array V holds 1, the variables, and then sub-products, which the terms share. Those come in LEVELS, and
// each is a sum of products of two entries of lower levels. What is left is a quadratic form of V.
// Each species of the centre has its own polynomials. libdescriptor/calculators/polynomials.py makes the tables.
#ifndef LIBDESCRIPTOR_POLYNOMIALS_HPP
#define LIBDESCRIPTOR_POLYNOMIALS_HPP

#include <iterator>
#include <utility>

#include "kernel.hpp"

namespace polynomials {

// V[sum] += factor[0] V[a[0]] V[b[0]] + ...
template <int N>
struct Product {
    int sum, a[N], b[N];
    double factor[N];
};

// V[x] (w_0 V[y[0]] + w_1 V[y[1]] + ...)
template <int N>
struct Row {
    int x, y[N];
};

// One of the model's coefficients, which adds to one weight of the quadratic form.
struct Share {
    int weight, coefficient;
};

// Each table has entries of one length N, and those of a species run from FIRST[species] to FIRST[species + 1].
template <int LEVEL, int N>
struct Products;
template <int N>
struct Rows;

#include "polynomial_tables.hpp"

// Calls visit<0>(), visit<1>() ... so that the loops inside have fixed lengths.
template <int COUNT, class Visit>
void for_each_below(Visit visit) {
    [&]<int... I>(std::integer_sequence<int, I...>) {
        (visit.template operator()<I>(), ...);
    }(std::make_integer_sequence<int, COUNT>());
}

// Adds the weights of P polynomials, which are linear in their coefficients.
template <int P>
void add_weights(const double (*coefficients)[P], const double (*factors)[P], double (*weights)[P]) {
    for (int i = 0; i < SHARE_COUNT; ++i)
        for (int p = 0; p < P; ++p)
            weights[SHARES[i].weight][p] += factors[i][p] * coefficients[SHARES[i].coefficient][p];
}

template <int LEVEL, int N>
void add_products(int species, double* V) {
    using Table = Products<LEVEL, N>;
    for (int i = Table::FIRST[species]; i < Table::FIRST[species + 1]; ++i) {
        const Product<N>& product = Table::ENTRIES[i];
        double sum = product.factor[0] * V[product.a[0]] * V[product.b[0]];
        for (int t = 1; t < N; ++t) sum += product.factor[t] * V[product.a[t]] * V[product.b[t]];
        V[product.sum] += sum;
    }
}

template <int N, int P>
void add_rows(int species, const double* V, const double (*weights)[P], double* values) {
    using Table = Rows<N>;
    for (int i = Table::FIRST[species]; i < Table::FIRST[species + 1]; ++i) {
        const Row<N>& row = Table::ENTRIES[i];
        const double(*w)[P] = weights + Table::FIRST_WEIGHT + N * i;
        for (int p = 0; p < P; ++p) {
            double sum = w[0][p] * V[row.y[0]];
            for (int t = 1; t < N; ++t) sum += w[t][p] * V[row.y[t]];
            values[p] += V[row.x] * sum;
        }
    }
}

// Adds P polynomials to `values`. V has SIZE entries, which are 0 but for the variables, from V[1] on.
template <int P>
void evaluate(int species, double* V, const double (*weights)[P], double* values) {
    V[0] = 1.0;
    for_each_below<PRODUCT_TABLES>([&]<int I>() { add_products<PRODUCT_LEVEL[I], PRODUCT_LENGTH[I]>(species, V); });
    for_each_below<ROW_TABLES>([&]<int I>() { add_rows<ROW_LENGTH[I]>(species, V, weights, values); });
}

}  // namespace polynomials

#endif
