// What the marks of hints.py do where they are simply run.
#include <stdarg.h>
#include <stdio.h>

double __ld_detach(double x) { return x; }
float __ld_unsuref(float x, int solver) { return x; }
double __ld_unsure(double x, int solver) { return x; }
long double __ld_unsurel(long double x, int solver) { return x; }
long __ld_order(double x, long count) { return count; }
void** __ld_bucket(void** buckets, long bytes) { return (void**)((char*)buckets + bytes); }

// Call a function of up to six integers and pointers.
int __ld_native(int (*function)(long, long, long, long, long, long), ...) {
    long a[6];
    va_list rest;
    va_start(rest, function);
    for (int i = 0; i < 6; i++) a[i] = va_arg(rest, long);
    va_end(rest);
    return function(a[0], a[1], a[2], a[3], a[4], a[5]);
}

void __ld_notice(const char* message) {
    static const char* last;
    if (__atomic_exchange_n(&last, message, __ATOMIC_RELAXED) != message) fputs(message, stderr);
}
