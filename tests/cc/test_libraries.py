"""The C++ library's containers and streams, and Eigen, against differences."""

import os
from pathlib import Path

import numpy as np
import pytest

from libdescriptor import ad
from libdescriptor.errors import NotDifferentiableError
from tests.cc.test_shortcuts import assert_all_right

HERE = Path(__file__).parent
pytestmark = pytest.mark.slow
needs_eigen = pytest.mark.skipif(not os.path.isdir("/usr/include/eigen3"), reason="apt install libeigen3-dev")


def test_containers_that_move_their_nodes(shop):
    assert_all_right(shop.output("-O2 -std=c++20", HERE / "containers.cpp"), 21)


@needs_eigen
def test_eigens_products(shop):
    assert_all_right(shop.output("-O0 -march=native -I/usr/include/eigen3", HERE / "products.cpp"), 4)


@needs_eigen
def test_eigenproblems_that_need_no_iteration_or_have_repeated_values(shop):
    shop.cc("-O0 -march=native -I/usr/include/eigen3", HERE / "eigenvalues.cpp")
    done = shop.run("./a.out")
    assert_all_right(done.stdout, 56)
    assert done.stderr.count("found a repeated eigenvalue") == 1


@needs_eigen
def test_eigenvectors_of_a_diagonal_matrix_from_python(tmp_path):
    (tmp_path / "axis.cpp").write_text(
        """#include <Eigen/Eigenvalues>
        double slope(const double* x) {
            Eigen::SelfAdjointEigenSolver<Eigen::Matrix2f> solver;
            solver.computeDirect(Eigen::Matrix2d(x).cast<float>());
            return solver.eigenvectors()(1, 0) / solver.eigenvectors()(0, 0); }"""
    )
    slope = ad.load(tmp_path / "axis.cpp", flags="-I/usr/include/eigen3").slope
    assert list(ad.grad(slope)(np.array([1.0, 0, 0, 3]))) == pytest.approx([0, -0.5, 0, 0], abs=1e-6)


@needs_eigen
def test_an_svd_serves_only_for_constants_even_without_simd(shop):
    shop.write(
        svd_cpp="""#include <Eigen/SVD>
        extern "C" double largest(double* x) {
            return Eigen::JacobiSVD<Eigen::Matrix2d>(Eigen::Matrix2d(x)).singularValues()[0]; }""",
        main_c="""double __enzyme_autodiff(void*, double), largest(double*), fixed[] = {2, 1, 1, 2};
        int printf(const char*, ...);
        double f(double x) { double varied[] = {2, 0, 0, x}; return x * largest(MATRIX); }
        int main() { printf("%g", __enzyme_autodiff((void*)f, 2.0)); }""",
    )
    shop.cc("-c -DEIGEN_DONT_VECTORIZE -DNDEBUG -I/usr/include/eigen3 svd.cpp")
    with pytest.raises(NotDifferentiableError, match=r"svd.cpp:3:.*Eigen's JacobiSVD"):
        shop.cc("-DMATRIX=varied main.c svd.o")
    assert shop.output("-DMATRIX=fixed main.c svd.o") == "3"


def test_streams_beside_active_data(shop):
    shop.write(
        streams_cpp="""#include <fstream>
        #include <iostream>
        #include <memory>
        #include <sstream>
        double __enzyme_autodiff(void*, double);
        double f(double x) {
            std::stringstream settings("3 0.5 rest");
            double scale; float weight; char word[8];
            settings >> scale >> weight;
            settings.ignore(), settings.get(word, 4, ' ');
            std::ofstream("offset.bin", std::ios::binary).write((char*)&scale, 8);
            auto buffer = std::make_unique<std::filebuf>();
            double offset = 0;
            buffer->open("offset.bin", std::ios::in), buffer->sgetn((char*)&offset, 8);
            std::ostringstream line;
            line << word << std::endl;
            std::wcerr.imbue(std::locale());
            std::cerr << line.str() << x * x << std::flush;
            return *std::make_shared<double>(x * x) * scale * weight + offset * x; }
        int main() { std::cout << __enzyme_autodiff((void*)f, 2.0); }"""
    )
    assert shop.output("-O1 -ffast-math -fno-exceptions streams.cpp") == "9"
