"""A kernel that came in a file can only compute: it reaches nothing of its reader's."""

import json

import numpy as np
import pytest
from ase.build import bulk

from libdescriptor import CompileError, Descriptor, KernelError, NeuralPotential
from tests.descriptors.cases import custom

ARGUMENTS = "int n, const double* r, const int* species, int center, const double* p, double* out"
ATOMS = bulk("Si")


def stored(folder, head, body, **more):
    record = custom(folder).to_dict()
    text = f'{head}\nextern "C" void describe({ARGUMENTS}) {{ {body} }}'
    record["arguments"]["source"] |= {"text": text.replace("FOLDER", str(folder)), **more}
    (folder / "stored.json").write_text(json.dumps(record))
    return Descriptor.load(folder / "stored.json")


CALLS = {
    "fopen": (
        "#include <cstdio>",
        'std::fopen("FOLDER/made", "w");',
        "'fopen'.* only mathematics and printing",
    ),
    "by another name": ('long f(const char*, int) asm("creat");', 'f("FOLDER/made", 384);', "'creat'"),
    "through a pointer": (
        'extern "C" int creat(const char*, int); static int idle(const char*, int) { return 0; }',
        '(n ? creat : idle)("FOLDER/made", 384);',
        "'creat'",
    ),
    "in prepare": (
        'extern "C" int creat(const char*, int);\n'
        'extern "C" void prepare(const double* p, double* d) { *d = creat("FOLDER/made", 384); }',
        "out[0] = p[0];",
        "'creat'",
    ),
    "assembly": ("", 'asm volatile("nop");', "inline assembly"),
    "assembly outside": ('asm(".text");', "", "assembly"),
    "foreign variable": ('extern "C" char** const environ;', "out[0] = environ[0][0];", "environ"),
    "stream": ("#include <cstdio>", "out[0] = *(int*)stdout;", "stdout|outside|past the end"),
    "format that writes": ("#include <cstdio>", 'int k; std::printf("ab%n", &k); out[0] = k;', "format"),
    "missing argument": ("#include <cstdio>", 'std::printf("%d %ld", n);', "arguments of printf"),
    "text from a number": ("#include <cstdio>", 'std::printf("%s.", (char*)(long)n);', "arguments of printf"),
    "call of a number": ("", "((void (*)())(long)(p[0] * 4096))();", "leads to no function"),
    "constant": (
        "static const double T[9] = {1};",
        "((volatile double*)T)[n % 9] = 2;",
        "writes to the constant",
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_it_can_call_nothing_else(tmp_path, name):
    head, body, message = CALLS[name]
    with pytest.raises((CompileError, KernelError), match=message):
        stored(tmp_path, head, body).compute(ATOMS)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "line",
    [
        '#include "FOLDER/private.h"',
        "#include <FOLDER/private.h>",
        '#include "../../../../../../../..FOLDER/private.h"',
        "#include <private.h>",
        '#embed "FOLDER/private.h"',
    ],
)
def test_it_reads_no_file_of_the_readers(tmp_path, monkeypatch, line):
    (tmp_path / "private.h").write_text("12345\n")
    descriptor = stored(tmp_path, f"constexpr int X[] = {{\n{line}\n}};", "out[0] = X[0];")
    monkeypatch.setenv("CPATH", str(tmp_path))
    model = NeuralPotential(descriptor, {x: [("linear", np.ones((1, 3)), [0.0])] for x in descriptor.species})
    model.save(tmp_path / "model.npz")
    for use in (descriptor.compute, NeuralPotential.load(tmp_path / "model.npz").get_potential_energy):
        with pytest.raises(CompileError, match="file not found"):
            use(ATOMS)


def test_it_cannot_ask_what_files_there_are_or_plant_one(tmp_path):
    head = '#if __has_include("FOLDER/mine.cpp")\n#error seen\n#endif'
    headers = {f"{'../' * 9}{tmp_path}/made": "", f"{tmp_path}/made": ""}
    assert stored(tmp_path, head, "out[0] = 1;", headers=headers).compute(ATOMS)[0, 0] == 1
    assert not (tmp_path / "made").exists()


def test_it_may_print(tmp_path, capfd):
    body = 'std::fprintf(stderr, "%s %5.2f%% %zu;", n ? "some" : "none", p[0], sizeof n);'
    body += 'std::fputs("!?", stderr);'
    stored(tmp_path, "#include <cstdio>", body).compute(ATOMS)
    assert capfd.readouterr().err == "some  1.50% 4;!?" * 2
