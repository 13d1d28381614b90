"""The listings in docs/compiler.md are what the compiler makes of that page's kernel."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGE = (ROOT / "docs" / "compiler.md").read_text(encoding="utf-8")
SUFFIXES = {stage: [f".{stage}", ".ir"] for stage in ("translated", "safe", "differentiated")}
SUFFIXES["widened"] = [".ir"]

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the tour is for an x86-64 processor")


def block(label):
    (text,) = re.findall(rf"```{label}\n(.*?)```", PAGE, re.DOTALL)
    return text


def tidy(ir):
    """Without comments, and with single spaces after the indentation."""
    return re.sub(r"(?<=\S) +", " ", re.sub(r" *(;.*)?$", "", ir.strip(), flags=re.MULTILINE))


def pattern(listing):
    """`...` matches any text. Values may be numbered otherwise, if each keeps one number throughout."""
    seen, parts = set(), []
    for part in re.split(r"(\.\.\.|%[a-z_]*\d+)", tidy(listing)):
        if part == "...":
            parts.append(r"[\s\S]*?")
        elif value := re.fullmatch(r"(%[a-z_]*)(\d+)", part):
            name, number = value.groups()
            parts.append(name + (f"(?P=v{number})" if number in seen else rf"(?P<v{number}>\d+)") + r"\b")
            seen.add(number)
        else:
            parts.append(re.escape(part))
    return "".join(parts) + "$"


@pytest.fixture(scope="module")
def tour(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tour")
    (folder / "strings.cpp").write_text(block("cpp"), encoding="utf-8")
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-c", block("python")]
    printed = subprocess.check_output(command, cwd=folder, env=os.environ | {"PYTHONPATH": path}, text=True)
    return folder / "stages", printed


def test_the_atoms_pull_on_each_other_with_twice_the_tension(tour):
    assert [float(x) for x in re.findall(r"-?\d+\.\d*", tour[1])] == [0, 0, 2, 0, 0, -2]


@pytest.mark.parametrize("stage", SUFFIXES)
def test_the_listing_is_what_the_compiler_makes(tour, stage):
    (path,) = [path for path in tour[0].iterdir() if path.suffixes == SUFFIXES[stage]]
    made = tidy(path.read_text(encoding="utf-8"))
    assert re.search(pattern(block(f"llvm {stage}")), made), f"update docs/compiler.md from:\n{made}"
