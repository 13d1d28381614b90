// Memory whose bytes, or whose pointers, are hard to follow. x has 8 elements, and n is at most 5.
#include <algorithm>
#include <deque>
#include <list>
#include <map>
#include <optional>
#include <tuple>
#include <variant>
#include <vector>

PROGRAM(union_reused) {
    union { real y; real* p; long k; } u[6];
    real s = x[0];
    for (int i = 0; i < n; ++i) u[i].y = x[i] * s;
    for (int i = 0; i < n; ++i) s *= u[n - 1 - i].y;
    for (int i = 0; i < n; ++i) u[i].p = x + i;
    for (int i = 0; i < n; ++i) s += *u[n - 1 - i].p * s;
    for (int i = 0; i < n; ++i) u[i].y = x[i + 1] * s;
    for (int i = 0; i < n; ++i) s += u[n - 1 - i].y;
    return s;
}

struct Pool { char* bytes; long used; };
APART static void* take(Pool* pool, long size) { pool->used += size; return pool->bytes + pool->used - size; }
PROGRAM(pool) {
    Pool pool{(char*)malloc(4096), 0};
    real s = 0;
    for (int round = 0; round < 2; ++round) {
        pool.used = round * 8;
        long* index = (long*)take(&pool, 8 * n);
        real* a = (real*)take(&pool, n * sizeof(real));
        for (int i = 0; i < n; ++i) index[i] = n - 1 - i, a[i] = x[i] * x[round + 6];
        for (int i = 0; i < n; ++i) s += a[i] * a[index[i]];
    }
    free(pool.bytes);
    return s;
}

PROGRAM(swapped_buffers) {
    real first[8], second[8], *now = x, *next = first, *spare = second;
    for (int step = 0; step < n; ++step) {
        for (int i = 0; i < 8; ++i) next[i] = now[i] + 0.3 * now[(i + 1) % 8] * now[(i + 7) % 8];
        now = next;
        std::swap(next, spare);
    }
    return now[3];
}

struct Padded { char tag; real y; short k; real z[3]; bool on; };
PROGRAM(padded_structs) {
    std::vector<Padded> v;
    for (int i = 0; i <= n; ++i) v.insert(v.begin() + i / 2, {'a', x[i], short(i), {x[7], 1, x[i] * x[6]}, true});
    std::rotate(v.begin(), v.begin() + n / 2, v.end());
    if (n > 1) v.erase(v.begin() + 1);
    real s = 0;
    for (auto& p : v) s = s * p.y + p.z[p.k % 3];
    return s;
}

PROGRAM(deque) {
    std::deque<real> d{x[0]};
    for (int i = 0; i < 150 * n; ++i) {
        d.push_back(sin(d.front() * x[i % 8]));
        if (i % 3 == 0) d.pop_front();
    }
    return d.back() + d[d.size() / 2];
}

PROGRAM(optionals_and_tuples) {
    std::vector<std::optional<real>> a(n + 1);
    std::vector<std::tuple<int, real, const real*>> b;
    for (int i = 0; i <= n; i += 2) a[i] = x[i] * x[7], b.emplace_back(i, x[6], x + i);
    auto c = a;
    real s = 0;
    for (auto [i, y, p] : b) s += c[i].value_or(real(2)) * y * *p + c[n - i].value_or(x[1]);
    return s;
}

PROGRAM(variants) {
    std::vector<std::variant<int, real>> v;
    for (int i = 0; i <= n; ++i) if (i % 2) v.push_back(i); else v.push_back(x[i] * x[7]);
    real s = 1;
    for (auto& item : v) s = s * std::visit([](auto y) { return real(y); }, item) + x[6];
    return s;
}

PROGRAM(stable_sorting) {
    std::vector<std::pair<real, long>> v;
    for (int i = 0; i < 3 + n; ++i) v.emplace_back(x[i] * x[0], i);
    std::stable_sort(v.begin(), v.end(), [](auto& a, auto& b) { return a.first < b.first; });
    return v[0].first * x[v[1].second] + v.back().first;
}

PROGRAM(addresses_as_integers) {
    char raw[8 * sizeof(real) + 64];
    real* a = (real*)(((unsigned long)raw + 63) & ~63UL);
    for (int i = 0; i <= n; ++i) a[i] = x[i] * x[7];
    volatile unsigned long hidden = (unsigned long)(a + n / 2);
    return *(real*)hidden * a[n];
}

struct Inner { long count; real v[6]; long more; real w; };
APART static void assign(Inner* to, const Inner* from) { memcpy(to, from, sizeof *to); }
PROGRAM(array_in_struct) {
    Inner* a = (Inner*)calloc(3, sizeof(Inner));
    for (int i = 0; i <= n; ++i) a[0].v[a[0].count++] = x[i] * x[7];
    a[0].w = x[6], a[0].more = 2;
    for (int i = 1; i < 3; ++i) assign(a + i, a + i - 1), a[i].v[n] *= a[i].w;
    real s = a[n % 3].v[n] * a[2].v[a[2].count / a[2].more];
    free(a);
    return s;
}

PROGRAM(linked_containers) {
    std::map<int, real> m;
    std::list<real> l;
    for (int i = 0; i < 2 * n; ++i) { m[i * 7 % 5] += x[i % 8] * x[0]; l.push_front(m.begin()->second); }
    real s = 1;
    for (auto& [k, y] : m) s = s * y + k;
    for (real y : l) s += y * y;
    return s;
}
