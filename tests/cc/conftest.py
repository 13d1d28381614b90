import os
import subprocess
import sys
from pathlib import Path

import pytest

from libdescriptor.cc.driver import cc

ROOT = Path(__file__).resolve().parents[2]


class Workshop:
    """A folder to build in, which is the working one."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, **files):
        """`main_c` stands for main.c."""
        for name, text in files.items():
            (self.folder / ".".join(name.rsplit("_", 1))).write_text(text)

    def cc(self, line, *more):
        cc([*line.split(), *map(str, more)])

    def run(self, *command, check=True):
        """Another program, for which `libdescriptor` is on the path."""
        script = self.folder / "bin" / "libdescriptor"
        script.parent.mkdir(exist_ok=True)
        script.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m libdescriptor "$@"\n')
        script.chmod(0o755)
        paths = {"PATH": script.parent, "PYTHONPATH": ROOT}
        environment = os.environ | {k: f"{v}{os.pathsep}{os.environ.get(k, '')}" for k, v in paths.items()}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def output(self, line, *more):
        """Build a program, and return what it prints."""
        self.cc(line + " -o program", *more)
        return self.run("./program").stdout


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Workshop(tmp_path)
