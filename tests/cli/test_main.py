import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import libdescriptor
from libdescriptor.cli import COMMANDS, info, main


def test_info_as_a_module(tmp_path):
    environment = os.environ | {"LIBDESCRIPTOR_WIDTH": "1", "LIBDESCRIPTOR_CACHE": str(tmp_path / "absent")}
    command = [sys.executable, "-m", "libdescriptor", "info"]
    text = subprocess.check_output(command, env=environment, cwd=Path(__file__).parents[2], text=True)
    rows = {line[:14].strip(): line[15:] for line in text.splitlines()}
    assert rows["libdescriptor"].startswith(libdescriptor.__version__)
    assert rows["lane width"] == "1 doubles"
    assert rows["cache"] == f"{tmp_path / 'absent'} (0 entries, 0.0 MiB)"
    assert rows["CPU"] and rows["LLVM"][0].isdigit()


@pytest.mark.parametrize("arguments", [[], ["--help"]])
def test_help_lists_every_command(capsys, arguments):
    with pytest.raises(SystemExit) as stopped:
        main(arguments)
    text = capsys.readouterr().out
    assert stopped.value.code == 0 and all(name in text for name in COMMANDS)


def test_an_unknown_command(capsys):
    with pytest.raises(SystemExit) as stopped:
        main(["describ"])
    assert stopped.value.code == 2 and "describe" in capsys.readouterr().err


@pytest.mark.filterwarnings("default")
def test_a_warning_is_one_plain_line(capsys, monkeypatch):
    monkeypatch.setattr(info, "main", lambda _: warnings.warn("a worker died", stacklevel=1) or 0)
    assert main(["info"]) == 0
    assert capsys.readouterr().err == "libdescriptor info: warning: a worker died\n"


def test_our_errors_have_no_traceback(capsys, monkeypatch):
    monkeypatch.setenv("LIBDESCRIPTOR_WIDTH", "three")
    assert main(["info"]) == 1
    assert capsys.readouterr().err.startswith("libdescriptor info: ")
