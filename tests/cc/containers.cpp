// Containers whose nodes hold active data, and are moved about by code in the C++ library.
#include <list>
#include <map>
#include <string>
#include <unordered_map>

#include "differences.hpp"

template <class Map> static double squares(const Map& map) {
    double sum = 0, weight = 1;
    for (const auto& [key, value] : map) sum += (weight *= 1.01) * value * value;
    return sum;
}

template <class List> static double weighted(const List& list) {
    double sum = 0, weight = 1;
    for (double value : list) sum += weight++ * std::sin(value);
    return sum;
}

double rehashed(double* x) {
    std::unordered_map<int, double> bins;
    for (int i = 0; i < 200; ++i) bins[i * i % 101] += x[i % 4] * x[i % 3];
    bins.erase(4);
    auto copy = bins;
    copy.rehash(500);
    return squares(copy) + bins.at(9);
}

static std::unordered_map<std::string, double> named(const double* x) {
    std::unordered_map<std::string, double> table;
    table["mass"] = x[0] * x[1];
    table["a name too long to lie inside its string"] = std::exp(x[2]);
    return table;
}

double by_name(double* x) {
    const auto table = named(x);
    return table.at("mass") * squares(table) + table.count("charge");
}

double sorted(double* x) {
    std::list<double> list, other{x[0] * x[1], 0.25};
    for (int i = 0; i < 20; ++i) list.push_back(std::cos(i * x[i % 4]));
    list.sort();
    other.sort();
    list.merge(other);
    list.reverse();
    other.splice(other.end(), list, std::next(list.begin(), 3), list.end());
    list.swap(other);
    return weighted(list) * weighted(other);
}

double erased(double* x) {
    std::map<int, double> map;
    for (int i = 0; i < 600; ++i) {
        map[i * 37 % 97] += x[i % 4] * x[i % 3];
        if (i % 5 < 3) map.erase(i * i % 97);
    }
    map.erase(map.begin()), map.erase(std::prev(map.end()));
    return squares(map) + map.rbegin()->second;
}

template <class Map> void grow(Map& map) {
    map["x"] = map["x"] * map["x"];
    for (const char* key : {"a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l", "m", "n"}) map[key] = 2 * map["x"];
}

template <class Map> static void given_with_a_shadow() {
    Map map, bar, again, dot;
    map["x"] = again["x"] = 3, bar["x"] = dot["x"] = 1;
    __enzyme_autodiff((void*)grow<Map>, &map, &bar);
    __enzyme_fwddiff_void((void*)grow<Map>, &again, &dot);
    expect("given", "reverse", bar["x"], 6, 0);
    expect("given", "forward", dot["x"] + dot["a"] + dot["n"], 6 + 12 + 12, 0);
}

template <class Map> void emplace(Map& map) {
    const double x = map["x"];
    map.emplace("short", 2 * x), map.emplace("a name too long to lie inside its string", 3 * x);
    map.emplace(std::string_view("view"), 4 * x);
    map.emplace(std::piecewise_construct, std::tuple(3, 'z'), std::tuple(5 * x));
}

template <class Map> static void keys_made_in_place() {
    Map map{{"x", 3}}, dot{{"x", 1}};
    __enzyme_fwddiff_void((void*)emplace<Map>, &map, &dot);
    double sum = 0;
    for (const auto& [key, value] : map) sum += dot[key] * value;
    expect("in place", "forward", sum, 3 * (1 + 4 + 9 + 16 + 25), 0);
}

#define CHECK(f) FIRST(f, 0.31, -1.27, 0.83, 2.11)

int main() {
    CHECK(rehashed), CHECK(by_name), CHECK(sorted), CHECK(erased);
    given_with_a_shadow<std::unordered_map<const char*, double>>();
    given_with_a_shadow<std::unordered_map<std::string, double>>();
    keys_made_in_place<std::map<std::string, double>>();
}
