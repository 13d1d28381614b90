// Ways round the shadows, and harmless things that look like them. The argument names the one to run.
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iostream>
#include <sstream>
#include <string>

double __enzyme_autodiff(void*, ...), __enzyme_fwddiff(void*, ...);
extern int enzyme_const;

int n = 40;
double u[100], du[100], table[3] = {2, 2, 2}, *pointed;
struct {
    double p[2], step;
} settings = {{2, 2}, 3};
struct View {
    const double* data;
};
struct Owner {
    double* data;
};

double square_then_view(double* x, const double* view) { return x[0] *= x[0], 3 * view[0]; }
double view_then_square(double* x, const double* view) { return x[0] = x[0] * view[0]; }
double clears(double* x, double* other) { return other[0] = 1, x[0] * x[1]; }
double through_struct(Owner* x, const View* view) { return x->data[0] *= 2, view->data[0]; }
double sweep(double* x, const double* view, int stride) {
    for (int i = 0; i < n; i++) x[i * stride] *= 3;
    double sum = 0;
    for (int i = 0; i < n; i++) sum += view[i * stride] * x[0];
    return sum;
}
double by_pointer(double* x) { return pointed[1] * x[0]; }
double by_name(double* x) { return table[2] * x[0]; }
double by_settings(double* x) { return settings.step * x[0] * x[1]; }

double replaces(Owner* x) {
    double* fresh = new double[1]{x->data[0] * x->data[0]};
    delete[] x->data;
    return *(x->data = fresh);
}
double reallocates(double x, Owner* out) {
    delete[] out->data;
    out->data = new double[2]{x, x};
    return 3 * x;
}

double binary(double x) {
    FILE* file = std::tmpfile();
    std::fwrite(&x, 8, 1, file), std::rewind(file);
    double y;
    return std::fread(&y, 8, 1, file) ? y : 0;
}
double via_file(double x, const char* written, const char* read) {
    char line[40];
    std::snprintf(line, sizeof line, "%g", x);
    FILE* file = std::fopen(written, "w");
    std::fputs(line, file), std::fclose(file), std::printf("[%g] ", x);
    double y;
    return std::fscanf(std::fopen(read, "r"), "%lf", &y) ? x * y : 0;
}
double piped(double x) {
    int ends[2];
    double y;
    return pipe(ends) || write(ends[1], &x, 8) != 8 || read(ends[0], &y, 8) != 8 ? 0 : y;
}
double text(double x) {
    char line[40];
    return std::snprintf(line, sizeof line, "%.17g", x), std::atof(line);
}
double label(double x, const char* factor) {
    char line[40];
    return std::snprintf(line, sizeof line, "[%g] ", x), std::fputs(line, stdout), x * std::atof(factor);
}
double string(double x) { return std::stod(std::to_string(x)); }
static void format(char* line, const char* pattern, ...) {
    va_list rest;
    va_start(rest, pattern), std::vsnprintf(line, 40, pattern, rest), va_end(rest);
}
double own_format(double x) {
    char line[40];
    return format(line, "%g", x), std::atof(line);
}
double string_stream(double x) {
    std::stringstream stream;
    double y;
    return stream << x, stream >> y, y;
}
double file_stream(double x) {
    std::ofstream("scratch") << x;
    double y;
    return std::ifstream("scratch") >> y, y;
}
double prints_and_reads(double x) {
    std::cout << "[" << x << "] ";
    double y;
    return std::ifstream("five") >> y, x * y;
}

#define BACK(f, ...) __enzyme_autodiff((void*)f, __VA_ARGS__)
#define CASE(name, ...) \
    if (!std::strcmp(arguments[1], #name)) std::printf("%g", (__VA_ARGS__));

int main(int, char** arguments) {
    for (double& x : u) x = 2;
    double dx[3] = {};
    Owner owner{u}, shadow{du}, heap{new double[2]{2, 2}}, zeros{new double[2]{}}, seeds{new double[2]{0, 1}};
    const View view{u};
    CASE(written_then_viewed, BACK(square_then_view, u, du, enzyme_const, u))
    CASE(forward, __enzyme_fwddiff((void*)square_then_view, u, du, enzyme_const, u))
    CASE(overwritten, BACK(clears, u, du, enzyme_const, u + 1))
    CASE(inside_structs, BACK(through_struct, &owner, &shadow, enzyme_const, &view))
    CASE(overlapping_ends, BACK(sweep, u, du, enzyme_const, u + 39, 1))
    CASE(global_pointer, pointed = u, BACK(by_pointer, u, du))
    CASE(global_array, BACK(by_name, table, dx))
    CASE(neighbours, BACK(sweep, u, du, enzyme_const, u + 40, 1), du[0])
    CASE(interleaved, BACK(sweep, u, du, enzyme_const, u + 1, 2), du[0])
    CASE(partial, BACK(view_then_square, u, du, enzyme_const, u), du[0])
    CASE(other_pointer, pointed = u + 1, BACK(by_pointer, u, du), du[0])
    CASE(other_field, BACK(by_settings, settings.p, dx), dx[0])
    CASE(deleted_input, BACK(replaces, &heap, &zeros))
    CASE(deleted_seed, BACK(reallocates, 2.0, &heap, &seeds))
    CASE(deleted_scratch, BACK(reallocates, 2.0, &heap, &zeros))
    CASE(binary, BACK(binary, 2.0))
    CASE(same_file, BACK(via_file, 2.0, enzyme_const, "scratch", enzyme_const, "./scratch"))
    CASE(other_file, BACK(via_file, 2.0, enzyme_const, "scratch", enzyme_const, "five"))
    CASE(piped, BACK(piped, 2.0))
    CASE(text, BACK(text, 2.0))
    CASE(label, BACK(label, 2.0, enzyme_const, "5"))
    CASE(string, BACK(string, 2.0))
    CASE(own_format, BACK(own_format, 2.0))
    CASE(string_stream, BACK(string_stream, 2.0))
    CASE(file_stream, BACK(file_stream, 2.0))
    CASE(prints_and_reads, BACK(prints_and_reads, 2.0))
}
