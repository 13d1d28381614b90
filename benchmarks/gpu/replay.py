"""Takes the place of `zig` in a pack: replay.py PACK REAL_ZIG_FOLDER ARGUMENT...

Clang only turns C++ into LLVM's text, which suits any processor of its family and any libc. So its answers
are recorded when the pack is made, and all later stages run on the node. The node's C++ compiler links.
"""

from __future__ import annotations

import gzip
import hashlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

_OF_THE_MACHINE = ("--target=", "-D__GLIBC_MINOR__=", "-isystem")


def link(arguments: list[str]) -> int:
    output, objects = arguments[arguments.index("-o") + 1], [x for x in arguments if x.endswith(".o")]
    flags = ["-shared", "-Wl,-Bsymbolic,--as-needed,-z,now,-z,noexecstack", "-o", output, *objects, "-lm"]
    return subprocess.run([*shlex.split(os.environ.get("CXX", "c++")), *flags]).returncode


def clang(pack: Path, real: str, arguments: list[str]) -> int:
    source, main = sys.stdin.buffer.read(), Path(arguments[-1])
    # The paths that differ from run to run, and what stands for them.
    places = {b"@PACK@": os.fsencode(pack)}
    parts = [*(os.fsencode(x) for x in arguments if not x.startswith(_OF_THE_MACHINE)), source]
    if top := next((x for x in main.parents if x.name == "kernel"), None):
        places = {b"@SCRATCH@": os.fsencode(top.parent)} | places
        for file in sorted(x for x in top.rglob("*") if x.is_file()):
            parts += [os.fsencode(file), file.read_bytes()]
    elif main.is_file():
        parts.append(main.read_bytes())

    def portable(text: bytes) -> bytes:
        for mark, path in places.items():
            text = text.replace(path, mark)
        return text

    # A test's own folder is numbered by the tests before it.
    key = re.sub(rb"@PACK@/work/tests/[^/]+", b"", portable(b"\0".join(parts)))
    stored = pack / "clang" / f"{hashlib.sha256(key).hexdigest()[:32]}.gz"
    if real:
        done = subprocess.run([Path(real, "zig"), *arguments], input=source, capture_output=True)
        stored.parent.mkdir(exist_ok=True)
        answer = b"\0".join([b"%d" % done.returncode, done.stderr, done.stdout])
        # A string of the program's own has its length in its type, so it keeps its path.
        lines = (x if b' c"' in x else portable(x) for x in answer.splitlines(keepends=True))
        stored.write_bytes(gzip.compress(b"".join(lines), 6))
    if not stored.exists():
        sys.exit("there is no clang here, and this source wasn't compiled when the pack was made")
    answer = gzip.decompress(stored.read_bytes())
    for mark, path in places.items():
        answer = answer.replace(mark, path)
    status, errors, output = answer.split(b"\0", 2)
    sys.stderr.buffer.write(errors)
    sys.stdout.buffer.write(output)
    return int(status)


if __name__ == "__main__":
    _, folder, zig, *words = sys.argv
    sys.exit(link(words) if words[0] == "ld.lld" else clang(Path(folder), zig, words))
