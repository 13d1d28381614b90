"""Long loops in bounded memory. Forward mode, which has no tape and runs everything once, is the oracle."""

import os
import platform
import re
import subprocess
from pathlib import Path

import pytest

from libdescriptor.cc.driver import cc
from tests.compiler.autodiff import random_programs

HERE = Path(__file__).parent
LOOPS = "registers until leaves_early allocates reallocates grid called nested callers second".split()
WITH_EFFECTS = ["prints", "draws", "unseen", "ruled"]

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="counts bytes with mallinfo")


def launch(program, *arguments, budget=""):
    environment = os.environ | {"LIBDESCRIPTOR_TAPE_BUDGET": budget, "MALLOC_PERTURB_": "165"}
    command = [program, *map(str, arguments)]
    done = subprocess.run(command, env=environment, cwd=program.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


class Outcome:
    def __init__(self, program, loop, mode, steps, budget=""):
        done = launch(program, loop, mode, steps, budget=budget)
        before, slope, after = re.split(r"slope (.*)", done.stdout)
        self.slope, self.effects = float(slope), before + after
        self.effects += (program.parent / "log.txt").read_text() if loop == "prints" else ""
        self.leaked = int(done.stderr.split()[0])
        self.megabytes = int(re.search(r"VmHWM:\s*(\d+)", done.stderr)[1]) / 1000


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("loops") / "program"
    cc(["-O2", str(HERE / "long_loops.cpp"), "-o", str(path)])
    return path


@pytest.mark.slow
@pytest.mark.parametrize("loop", LOOPS + WITH_EFFECTS)
def test_checkpoints_save_memory_and_change_nothing_else(program, loop):
    expected = Outcome(program, loop, "forward", 400_001)
    whole, cut = (Outcome(program, loop, "reverse", 400_001, budget) for budget in ("1000", "0.5"))
    assert cut.slope == pytest.approx(expected.slope, rel=1e-10)
    assert cut.slope == pytest.approx(whole.slope, rel=1e-13)
    assert cut.effects == whole.effects == expected.effects
    assert cut.megabytes - expected.megabytes < (whole.megabytes - expected.megabytes) / 5
    assert cut.leaked < 400_000  # The arena keeps a chunk.


@pytest.mark.slow
@pytest.mark.parametrize("loop", [*LOOPS, *WITH_EFFECTS, "scans"])
def test_loops_may_end_anywhere_in_a_segment(program, loop):
    for steps in (0, 8, 17, 512, 1025, 4100, 30_002):
        if loop != "scans" or steps:
            expected, cut = (Outcome(program, loop, mode, steps, "0") for mode in ("forward", "reverse"))
            assert cut.slope == pytest.approx(expected.slope, rel=1e-10)
            assert cut.effects == expected.effects


@pytest.mark.slow
def test_checkpoints_that_outgrow_the_tape_are_given_up(program):
    whole, cut = (Outcome(program, "scans", "reverse", 400_001, budget) for budget in ("1000", "0.1"))
    assert cut.slope == whole.slope
    assert cut.megabytes < whole.megabytes + 2  # A copy of the table would be 13 MB.


def test_the_example_prints_once_in_little_memory(shop):
    shop.cc("-O2 -o program", HERE.parents[1] / "examples" / "any_code" / "oscillator.cpp")
    program = shop.folder / "program"
    whole = launch(program, 250_001, budget="1000").stdout
    assert whole.count("step") == 2
    # mpmath's odefun gives -2.0892048457 for the variational equation.
    assert float(whole.split()[-1]) == pytest.approx(-2.0892048457, abs=2e-10)
    limited = 'ulimit -v 100000 && exec "$0" 250001'
    assert shop.run("sh", "-c", limited, program).stdout == whole
    assert shop.run(
        "sh", "-c", f"export LIBDESCRIPTOR_TAPE_BUDGET=1000; {limited}", program, check=False
    ).returncode
    assert "not a number of megabytes" in launch(program, 100, budget="much").stderr


RANDOM_HEAD = """
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
typedef double real;
#define SHORTCUT(test) 0
#define APART __attribute__((noinline))
#define PROGRAM(name) static real name(real* x, int n)
double __enzyme_autodiff(void*, double, int), __enzyme_fwddiff(void*, double, double, int);
template <real step(real*, int)> real evolve(real a, int steps) {
    real x[8], sum = 0;
    for (int i = 0; i < 8; ++i) x[i] = a * cos(i + 1);
    for (int t = 0; t < steps; ++t) {
        sum += step(x, t % 7);
        for (int i = 0; i < 8; ++i) x[i] = 0.4 * sin(x[i] + i) + 0.3 * a * cos(t + i);
    }
    return sum + x[3];
}
#define BOTH(step) printf("%.17g %.17g\\n", __enzyme_autodiff((void*)evolve<step>, 0.7, 60), \\
                          __enzyme_fwddiff((void*)evolve<step>, 0.7, 1.0, 60));
"""
FIRST_SEED, LAST_SEED = map(int, os.environ.get("LIBDESCRIPTOR_TEST_PROGRAMS", "0-6").split("-"))


@pytest.mark.slow
@pytest.mark.parametrize("first", range(FIRST_SEED, LAST_SEED, 6))
def test_random_programs_as_steps(shop, first):
    seeds = range(first, first + 6)
    # A loop that reads volatile memory keeps its tape.
    steps = "".join(map(random_programs.program, seeds)).replace("volatile ", "")
    calls = "".join(f"BOTH(random{seed})" for seed in seeds)
    shop.write(main_cpp=f"{RANDOM_HEAD}{random_programs.SHARED}{steps}int main() {{ {calls} }}")
    shop.cc("-O2 -w main.cpp -o program")
    for line in launch(shop.folder / "program", budget="0").stdout.splitlines():
        reverse, forward = map(float, line.split())
        assert reverse == pytest.approx(forward, rel=1e-9, abs=1e-11)
