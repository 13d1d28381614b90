// It stands last on the search path, where no libomp was found.
#error "-fopenmp needs LLVM's omp.h, which is missing: run `apt install libomp-dev`, `dnf install libomp-devel` or `conda install -c conda-forge llvm-openmp`, or name its folder with -I"
