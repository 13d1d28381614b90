import importlib
import sys

import pytest

from libdescriptor import MissingDependencyError


@pytest.mark.parametrize("name", ["torch", "jax", "tensorflow"])
def test_a_missing_framework_gives_the_install_command(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, f"libdescriptor.{name}", raising=False)
    with pytest.raises(MissingDependencyError, match=rf"pip install .*\[{name}\]"):
        importlib.import_module(f"libdescriptor.{name}")
