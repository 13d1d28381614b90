// libdescriptor cc square.c -o square && ./square
#include <stdio.h>

double __enzyme_autodiff(void*, double);

double square(double x) { return x * x; }

int main(void) {
    printf("the slope of x * x at 3.14 is %g\n", __enzyme_autodiff((void*)square, 3.14));
    return 0;
}
