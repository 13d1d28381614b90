"""Builds the runtime, and puts the C++ sources in the wheel. The rest is in pyproject.toml."""

import shutil
from pathlib import Path

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py


class BuildWithSources(build_py):
    """Kernels are compiled, and the runtime is exported, from sources inside the installed package."""

    def run(self):
        super().run()
        if not self.editable_mode:
            for folder in ("potentials", "src"):
                shutil.copytree(folder, Path(self.build_lib, "libdescriptor", folder), dirs_exist_ok=True)


class BuildAlsoInPlace(build_ext):
    """Python started in the checkout imports the package from there, even after `pip install .`."""

    def run(self):
        super().run()
        if not self.inplace:
            self.copy_extensions_to_source()


def sources(*patterns):
    return sorted(path.as_posix() for pattern in patterns for path in Path("src").glob(pattern))


ParallelCompile("MAX_JOBS").install()
setup(
    cmdclass={"build_py": BuildWithSources, "build_ext": BuildAlsoInPlace},
    ext_modules=[
        Pybind11Extension(
            "libdescriptor.engine._runtime",
            sources("**/*.cpp"),
            depends=sources("*.h", "**/*.hpp"),
            cxx_std=17,
            extra_compile_args=["-O2", "-fno-math-errno", "-fno-wrapv", "-pthread"],
            extra_link_args=["-pthread"],
        )
    ],
)
