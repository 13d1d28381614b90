import re
import subprocess
import sys

import pytest


@pytest.mark.parametrize("name", ["torch", "jax", "tensorflow"])
def test_a_missing_framework_gives_the_install_command(name):
    script = f"import sys; sys.modules['{name}'] = None; import libdescriptor.{name}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert re.search(rf"MissingDependencyError: .*pip install .*\[{name}\]", done.stderr)
