#include <stdio.h>

#define SHOW(name, ...)                                                             \
    do {                                                                            \
        const double v[] = {__VA_ARGS__};                                           \
        printf("%s", name);                                                         \
        for (unsigned i = 0; i < sizeof v / sizeof *v; ++i) printf(" %.17g", v[i]); \
        printf("\n");                                                               \
    } while (0)
