"""`libdescriptor cc` as a compiler: files, libraries, build systems and other languages."""

import shutil
from pathlib import Path

import pytest

from libdescriptor import CompileError, FileFormatError, InputError, MissingDependencyError
from libdescriptor.cc import languages, objects, toolchain, units
from libdescriptor.cc.arguments import parse
from libdescriptor.cc.driver import archive

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples" / "any_code"

MAIN = """#include <stdio.h>
double model(double), __enzyme_autodiff(void*, double);
void tune(double);
static double helper(double x) { return 100 * x; }
int main(void) { tune(5); printf("%g %g", __enzyme_autodiff(model, 2.0), __enzyme_autodiff(helper, 2.0)); }
"""
MODEL = """static double gain = 1;
double inner(double);
void tune(double value) { gain = value; }
static double helper(double x) { return gain * x; }
double model(double x) { return helper(inner(x)); }
"""
INNER = "double inner(double x) { return x * x * x; }\n"
ANSWER = "60 100"


def needs(*tools):
    missing = [tool for tool in tools if shutil.which(tool) is None]
    return pytest.mark.skipif(bool(missing), reason=f"{', '.join(missing)} not installed")


needs_flang = pytest.mark.skipif(not languages.fortran_libraries(), reason="apt install flang-19")


@pytest.fixture
def files(shop):
    shop.write(main_c=MAIN, model_c=MODEL, inner_c=INNER)
    return shop


@pytest.mark.parametrize(
    "name, expected",
    [
        ("square.c", "the slope of x * x at 3.14 is 6.28\n"),
        ("power.cpp", "value 64, derivative 48\n"),
        ("vectors.cpp", "out: 0 2 16 54 128\nd_in: 0 6 24 54 96\nd_out: 0 0 0 0 0\n"),
    ],
)
def test_the_first_programs(shop, name, expected):
    assert shop.output("-O2", EXAMPLES / name) == expected


@needs("ar")
def test_objects_and_archives(files):
    unused = "double nowhere(), __enzyme_fwddiff(void*); double f() { return __enzyme_fwddiff(nowhere); }"
    files.write(a_member_with_a_long_name_c=unused)
    files.cc("-c -O2 main.c model.c inner.c a_member_with_a_long_name.c")
    files.run("ar", "rcs", "libmodel.a", "a_member_with_a_long_name.o", "inner.o", "model.o")
    files.run("ar", "rcsT", "thin.a", "inner.o", "model.o", "a_member_with_a_long_name.o")
    assert files.output("main.o -L . -lmodel -lm") == ANSWER
    assert b"libdescriptor unit" not in Path("program").read_bytes()
    assert files.output("main.o thin.a") == ANSWER
    files.cc("-r -nostdlib main.o model.o -o joined.o")
    assert files.output("joined.o inner.o") == ANSWER
    with pytest.raises(CompileError, match="'nowhere': its body is not visible"):
        files.cc("main.o -Wl,--whole-archive libmodel.a -Wl,--no-whole-archive")


@needs("g++", "ar")
def test_code_from_gcc_links_with_ours(shop):
    shop.write(
        slope_cpp="""#include <vector>
        void __enzyme_autodiff(void*, ...);
        static double norm(const std::vector<double>& v) { return v[0] * v[0] + v[1] * v[1]; }
        std::vector<double> slope(const std::vector<double>& v) {
            std::vector<double> d(2);
            __enzyme_autodiff((void*)norm, &v, &d);
            return d;
        }""",
        main_cpp="""#include <vector>
        std::vector<double> slope(const std::vector<double>&);
        int main() { return slope({1, 2})[1]; }""",
    )
    shop.run("g++", "-c", "main.cpp")
    shop.cc("-c -O1 -fPIC slope.cpp")
    shop.run("ar", "rcs", "libstatic.a", "slope.o")
    shop.cc("main.o libstatic.a -o static")
    shop.cc("-shared slope.o -o libslope.so")
    shop.run("g++", "main.o", "-L.", "-lslope", "-Wl,-rpath,.", "-o", "shared")
    assert [shop.run(name, check=False).returncode for name in ("./static", "./shared")] == [4, 4]
    assert "must_be_linked_by_libdescriptor_cc" in shop.run("g++", "main.o", "slope.o", check=False).stderr
    shop.run("g++", "-c", "slope.cpp")
    with pytest.raises(CompileError, match=r"slope\.o: .* built by another compiler"):
        shop.cc("main.o slope.o")


@needs("gcc")
def test_a_weak_function_that_is_overridden_is_not_differentiated(files):
    files.write(weak_c="__attribute__((weak)) double inner(double x) { return x; }")
    assert files.output("main.c model.c weak.c inner.c") == ANSWER
    files.run("gcc", "-c", "inner.c")
    with pytest.raises(CompileError, match=r"model\.c:5:.*'inner': its body is not visible"):
        files.cc("main.c model.c weak.c inner.o")


def test_llvm_text_and_bitcode(files):
    files.cc("-S -emit-llvm main.c")
    files.cc("-c -emit-llvm -O2 model.c inner.c")
    archive([Path("inner.bc")], Path("libinner.a"))
    assert files.output("main.ll model.bc -L. -linner") == ANSWER


def test_markers_as_metadata(shop):
    shop.write(
        old_ll="""define double @f(double %x, double %y) {
          %product = fmul double %x, %y
          ret double %product
        }
        declare double @__enzyme_autodiff(...)
        define i32 @main() {
          %d = call double (...) @__enzyme_autodiff(double (double, double)* @f, metadata !"enzyme_const", double 7.0, double 2.0)
          %status = fptosi double %d to i32
          ret i32 %status
        }"""  # noqa: E501
    )
    shop.cc("old.ll")
    assert shop.run("./a.out", check=False).returncode == 7


def test_dependency_files_name_the_object(shop):
    shop.write(a_c='#include "a.h"\n', a_h="int x;")
    Path("out").mkdir()
    shop.cc("-c -MMD -MP a.c -o out/b.o")
    assert Path("out/b.d").read_text().split() == ["out/b.o:", "a.c", "a.h", "a.h:"]
    shop.cc("-c -MMD -MT target -MF deps a.c")
    assert Path("deps").read_text().split() == ["target:", "a.c", "a.h"]


def test_enzymes_plugin_is_dropped():
    flags = """-Xclang -load -Xclang /x/ClangEnzyme-12.so -fplugin=ClangEnzyme-16.so -fpass-plugin=E.so -flto
        -mllvm -enzyme-loose-types -Wl,--load-pass-plugin=/x/LLDEnzyme-16.so,-z,now
        -Xclang -ast-dump -I inc a.c"""
    assert parse(flags.split()).spelt() == ["-Wl,-z,now", "-Xclang", "-ast-dump", "-Iinc", "a.c"]


def test_the_command_behaves_like_clang(files):
    def cc(line):
        return files.run("libdescriptor", "cc", *line.split(), check=False)

    assert "clang version" in cc("--version").stdout
    assert (
        "return x * 7 * x" not in cc("-E inner.c").stdout
        and "cubed(double" in cc("-E -Dinner=cubed inner.c").stdout
    )
    files.write(broken_c="int f( {", flags_txt='\ufeff-c\r\n"inner.c"\r\n-o "with space.o"')
    failed = cc("-c broken.c")
    assert failed.returncode == 1 and failed.stderr.count("broken.c:1:8: error") >= 1
    assert "Traceback" not in failed.stderr and not Path("broken.o").exists()
    assert cc("@flags.txt").returncode == 0 and Path("with space.o").exists()


@pytest.mark.parametrize(
    "line, message",
    [
        ("absent.c", "no such file: absent.c"),
        ("main.c -o", "-o needs a value"),
        ("-c main.c inner.c -o x", "several"),
    ],
)
def test_bad_command_lines(files, line, message):
    with pytest.raises(InputError, match=message):
        files.cc(line)


def test_damaged_and_newer_objects(files):
    files.cc("-c main.c model.c inner.c")
    whole = Path("inner.o").read_bytes()
    start = whole.index(b"libdescriptor unit 2\n")
    for data, message in [
        (whole[: len(whole) // 2], "damaged object"),
        (whole[: start + 40] + bytes(8) + whole[start + 48 :], "damaged"),
        (whole.replace(b"unit 2\n", b"unit 3\n"), "another release"),
        (b"!<arch>\ninner.o/ 12", "damaged archive"),
    ]:
        Path("inner.o").write_bytes(data)
        with pytest.raises(FileFormatError, match=f"inner.o .*{message}"):
            files.cc("main.o model.o inner.o")


@pytest.mark.parametrize("version", [1, 2])
def test_a_unit_of_each_version_is_read(version):
    (unit,) = units.decode((HERE / f"unit-{version}.bin").read_bytes(), "sample")
    (site,) = unit.sites
    assert (site.target, site.mode, site.location.line) == ("square", "autodiff", 9)
    assert "fmul double" in unit.text and "square" in unit.shared
    assert units.decode(unit.encode() * 2, "joined") == [unit, unit]


def test_only_the_members_that_are_needed_are_taken():
    def member(name, lazy, defines, needs=""):
        return objects.Object(name, lazy, defines=set(defines), needs=set(needs))

    found = [member("main", False, "m", "a"), member("b", True, "b"), member("a", True, "a", "b")]
    found += [member("second a", True, "a", "c"), member("c", True, "c")]
    assert [x.name for x in objects.linked(found)] == ["main", "a", "b"]


@pytest.mark.parametrize("name, fix", [("a.rs", "rustup"), ("a.f90", "apt install flang")])
def test_a_missing_compiler_says_how_to_install_it(shop, monkeypatch, name, fix):
    Path(name).touch()
    monkeypatch.setenv("PATH", str(shop.folder))
    monkeypatch.delenv("RUSTC", raising=False)
    with pytest.raises(MissingDependencyError, match=fix):
        shop.cc(name)


@pytest.mark.slow
@pytest.mark.parametrize(
    "suffix, call",
    [
        pytest.param("rs", "enzyme_const, 2", marks=needs("rustc")),
        pytest.param("f90", "enzyme_const, &n", marks=needs_flang),
    ],
)
def test_c_differentiates_other_languages(shop, suffix, call):
    name = {"rs": "loss", "f90": "loss_"}[suffix]
    shop.write(
        main_c=f"""#include <stdio.h>
        int enzyme_const, n = 2;
        double {name}(double*, ...), x[] = {{2, 3}}, dx[2];
        void __enzyme_autodiff(void*, ...);
        int main(void) {{ __enzyme_autodiff({name}, x, dx, {call}); printf("%g %g", dx[0], dx[1]); }}"""
    )
    assert shop.output("-O2 main.c", EXAMPLES / f"rosenbrock.{suffix}") == "802 -200"


@pytest.mark.slow
@needs_flang
def test_a_fortran_program(shop):
    assert [float(x) for x in shop.output("-O2", EXAMPLES / "spring.f90").split()] == [6, 8]


@pytest.mark.slow
@needs("make", "ar")
def test_make(shop):
    shutil.copytree(EXAMPLES / "project", "project")
    shop.run("make", "-C", "project")
    assert shop.run("project/forces").stdout == "force on the first atom: -24\n"


@pytest.mark.slow
@needs("cmake", "make")
def test_cmake(shop):
    compilers = [f"-DCMAKE_{language}_COMPILER=libdescriptor;cc" for language in ("C", "CXX")]
    shop.run("cmake", "-S", EXAMPLES / "project", "-B", "build", *compilers, "-DCMAKE_BUILD_TYPE=Release")
    shop.run("cmake", "--build", "build")
    assert shop.run("build/forces").stdout == "force on the first atom: -24\n"


@pytest.mark.slow
def test_without_gcc(files, monkeypatch):
    monkeypatch.setattr(toolchain, "_system_has_gcc", lambda: False)
    assert files.output("-O2 main.c model.c inner.c") == ANSWER
