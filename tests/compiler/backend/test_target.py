import pytest

from libdescriptor.compiler.backend import target as targets
from libdescriptor.compiler.backend.target import (
    TARGETS,
    fingerprint,
    host_target,
    named_target,
    require_runnable,
)
from libdescriptor.errors import InputError


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    monkeypatch.delenv("LIBDESCRIPTOR_WIDTH", raising=False)
    monkeypatch.delenv("LIBDESCRIPTOR_TARGET", raising=False)


def test_host_agrees_with_llvm():
    from llvmlite import binding

    features, host = binding.get_host_cpu_features(), host_target()
    assert host.width == (8 if features.get("avx512vl") else 4 if features.get("avx2") else 2)
    assert all(features[name[1:]] for name in host.features.split(","))
    require_runnable(host)


@pytest.mark.parametrize(
    ("name", "width", "fma"),
    [("sse2", 2, False), ("x86_64_v2", 2, False), ("AVX2", 4, True), ("aarch64", 2, True)],
)
def test_environment_chooses_the_target(monkeypatch, name, width, fma):
    monkeypatch.setenv("LIBDESCRIPTOR_TARGET", name)
    assert (host_target().width, host_target().has_fma, host_target().has_avx512) == (width, fma, False)
    monkeypatch.setenv("LIBDESCRIPTOR_WIDTH", "1")
    assert host_target().width == 1


@pytest.mark.parametrize("junk", ["3", "0", "-8", "eight", "8.0"])
@pytest.mark.parametrize("variable", ["LIBDESCRIPTOR_WIDTH", "LIBDESCRIPTOR_TARGET"])
def test_junk_is_refused(monkeypatch, variable, junk):
    monkeypatch.setenv(variable, junk)
    with pytest.raises(InputError, match=f"{variable}.*{junk}"):
        host_target()


def test_code_that_cannot_run_is_refused(monkeypatch):
    monkeypatch.setattr(targets, "_architecture", lambda: "x86_64")
    monkeypatch.setattr(targets, "_processor", lambda: ("old", frozenset(["sse2"])))
    require_runnable(named_target("sse2"))
    with pytest.raises(InputError, match="avx2"):
        require_runnable(named_target("avx2"))
    with pytest.raises(InputError, match="aarch64 instruction set"):
        require_runnable(named_target("arm64"))


def test_fingerprints_tell_targets_and_processors_apart(monkeypatch):
    host = host_target()
    prints = [fingerprint(target) for target in (*TARGETS.values(), host, host.with_width(1))]
    monkeypatch.setattr(targets, "_processor", lambda: ("another", frozenset(["sse2"])))
    assert len({*prints, fingerprint(host)}) == len(prints) + 1
    assert fingerprint(TARGETS["x86-64"]) == prints[0]
