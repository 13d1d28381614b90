"""The C++ library's containers and Eigen's eigenproblems, against differences."""

import os
from pathlib import Path

import pytest

from tests.cc.test_shortcuts import assert_all_right

HERE = Path(__file__).parent
pytestmark = pytest.mark.slow
needs_eigen = pytest.mark.skipif(not os.path.isdir("/usr/include/eigen3"), reason="apt install libeigen3-dev")


def test_containers_that_move_their_nodes(shop):
    assert_all_right(shop.output("-O2", HERE / "containers.cpp"), 20)
