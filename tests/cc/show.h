#include <stdio.h>

#define SHOW(name, ...)                                                                         \
    do {                                                                                        \
        const double shown[] = {__VA_ARGS__};                                                   \
        printf("%s", name);                                                                     \
        for (unsigned i = 0; i < sizeof shown / sizeof *shown; ++i) printf(" %.17g", shown[i]); \
        printf("\n");                                                                           \
    } while (0)
