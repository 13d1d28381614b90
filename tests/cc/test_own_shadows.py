"""An argument that is its own shadow is a constant, or its own tangent, or else stops the program."""

import re
import subprocess
from pathlib import Path

import pytest

from libdescriptor.cc.driver import cc

RIGHT = dict.fromkeys(["reverse", "wide", "split", "placeholder"], "6 16")
RIGHT |= {"other": "1 4", "forward": "6 0", "nested": "6 8", "along_itself": "38 0"}
RIGHT |= {"no_floats": "0 3", "empty": "0 0"}
UNMARKED = ["unmarked", "unmarked_split", "unmarked_later", "unmarked_output", "unmarked_container"]
STOPPED = dict.fromkeys(UNMARKED, "as its own shadow")
STOPPED |= {"output": "writes active data"}


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    program = tmp_path_factory.mktemp("own_shadows") / "program"
    cc(["-O2", str(Path(__file__).with_name("own_shadows.cpp")), "-o", str(program)])
    return lambda name: subprocess.run([program, name], capture_output=True, text=True)


@pytest.mark.parametrize("name", RIGHT)
def test_it_goes_on(case, name):
    done = case(name)
    assert (done.returncode, done.stdout, done.stderr) == (0, RIGHT[name], "")


@pytest.mark.parametrize("name", STOPPED)
def test_it_stops(case, name):
    done = case(name)
    assert done.returncode < 0
    assert re.search(rf"own_shadows\.cpp:\d+.*{STOPPED[name]}", done.stderr)
