import os

import pytest

from libdescriptor.compiler.kernels.sources import read_source
from libdescriptor.errors import FileFormatError, InputError
from libdescriptor.support.shipped import INCLUDE, RUNTIME

TEXT = '// Ångström\n#include "a.h"\ndouble x;\n'


def read(path, **options):
    return read_source(path, entry="energy", species=1, outputs=1, parameters=1, **options)


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "latin-1", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_files_read_alike_however_they_were_saved(tmp_path, encoding, newline):
    for name in ("k.cpp", "a.h"):
        (tmp_path / name).write_bytes(TEXT.replace("\n", newline).encode(encoding))
    source = read(tmp_path / "k.cpp")
    assert (source.name, source.text, source.headers) == ("k.cpp", TEXT, (("a.h", TEXT),))


def test_headers_are_followed_through_folders_and_cycles(tmp_path):
    main = '#include "sub/a.h"\n  #  include"../common/b.h"\n#include "math.h"\n// #include "no.h"\n'
    files = {
        "mine/k.cpp": main,
        "mine/no.h": "",
        "mine/sub/a.h": '#include "c.h"\n#include "../../common/b.h"\n',
        "mine/sub/c.h": '#include "a.h"\n',
        "common/b.h": '#include "d.h"\n',
        "common/d.h": "int d;\n",
    }
    write(tmp_path, files)
    source = read(tmp_path / "mine/k.cpp")
    assert source.text == files["mine/k.cpp"]
    assert dict(source.headers) == {
        os.path.relpath(name, "mine"): text
        for name, text in files.items()
        if name[-4:] not in (".cpp", "no.h")
    }


def test_includes_that_only_this_machine_resolves_are_rewritten(tmp_path):
    main = f'#include "{tmp_path}/far.h"\n#include "sub\\a.h"\n'
    write(
        tmp_path,
        {"mine/k.cpp": main, "far.h": "far", "mine/sub/a.h": '#include "top.h"', "mine/top.h": "top"},
    )
    source = read(tmp_path / "mine/k.cpp")
    far = str(tmp_path / "far.h").lstrip("/")
    assert source.text == f'#include "{far}"\n#include "sub/a.h"\n'
    assert dict(source.headers) == {far: "far", "sub/a.h": '#include "../top.h"', "top.h": "top"}


def test_generated_headers_hide_files_and_are_followed(tmp_path):
    write(tmp_path, {"k.cpp": '#include "table.h"', "table.h": "stale", "types.h": "types"})
    source = read(tmp_path / "k.cpp", headers={"table.h": '#include "types.h"'}, macros={"N": 3})
    assert dict(source.headers) == {"table.h": '#include "types.h"', "types.h": "types"}
    assert source.macros == (("N", "3"),)


def test_what_is_not_source_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe.cpp")
    (tmp_path / "k.o").write_bytes(b"\x7fELF\x02\x01\x01" + bytes(100))
    for name, message in [
        ("absent.cpp", "absent.cpp.*No such file"),
        ("", "a folder"),
        ("pipe.cpp", "not a file"),
    ]:
        with pytest.raises(InputError, match=message):
            read(tmp_path / name)
    with pytest.raises(FileFormatError, match="binary"):
        read(tmp_path / "k.o")


def test_shipped_folders_are_found():
    assert (INCLUDE / "kernel.hpp").is_file() and (RUNTIME / "kernel_abi.h").is_file()
