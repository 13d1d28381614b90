import re
import runpy
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.parametrize("page", ["descriptors.md", "compatibility.md"])
def test_the_manual_runs_as_written(page, tmp_path, monkeypatch):
    text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shells.cpp").write_text("".join(re.findall(r"```cpp\n(.*?)```", text, re.DOTALL)))
    (tmp_path / "page.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), "utf-8")
    names = runpy.run_path("page.py")
    # The structure is rattled, so it has forces, and they sum to zero.
    assert abs(names["forces"].sum(axis=0)).max() < 1e-12 < abs(names["forces"]).max()
