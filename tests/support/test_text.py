import io

import pytest

from libdescriptor.errors import FileFormatError
from libdescriptor.support.shipped import POTENTIALS
from libdescriptor.support.text import read_text, text_stream

ENCODINGS = ["utf-8", "utf-8-sig", "latin-1", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
COMMENTS = ["", "# Å\n", "# Müller & Núñez, 300 °C ± 5 µm\n", "#" + "=" * 70 + "\n"]
BODIES = {
    "line": "Si Si Si 2.1683 2.0951 1.80 21.0 1.20 -0.333333333333 7.049556277 0.6022245584 4.0 0.0 0.0\n",
    "table": "".join(f"{1 / n:.15e}\n" for n in range(1, 4000)),
    "code": (POTENTIALS / "include" / "kernel.hpp").read_text("ascii", "ignore"),
    "declaration": "// coding: shift_jis\nstatic const double cutoff = 3.0;\n",
}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("body", BODIES)
def test_a_file_reads_alike_however_it_was_saved(tmp_path, body, encoding):
    for comment in COMMENTS:
        for text in (comment + BODIES[body], comment + " " + BODIES[body]):
            data = text.replace("\n", "\r\n").encode(encoding)
            (tmp_path / "a").write_bytes(data)
            assert read_text(tmp_path / "a") == text
            assert text_stream(io.BytesIO(data)).read().removeprefix("\ufeff") == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_long_stream_may_be_sampled_up_to_the_middle_of_a_character(encoding):
    for shift in range(8):
        text = " " * shift + "Si 硅\n" * 20000
        assert text_stream(io.BytesIO(text.encode(encoding))).read().removeprefix("\ufeff") == text


def test_an_empty_file_is_text_and_a_program_is_not(tmp_path):
    (tmp_path / "a").write_bytes(b"")
    assert read_text(tmp_path / "a") == ""
    (tmp_path / "a").write_bytes(b"\x7fELF\x02\x01\x01" + bytes(9) + bytes(range(256)))
    with pytest.raises(FileFormatError, match="binary"):
        read_text(tmp_path / "a")
