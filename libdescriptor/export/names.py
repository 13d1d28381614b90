"""Names that KIM can take, and text that C++ can."""

from __future__ import annotations

import re
from collections.abc import Iterable

from libdescriptor.errors import InputError

MAX_NAME_LENGTH = 200  # The name, with CMake's additions, must fit in a file's name.

# A model's name becomes a CMake target, and an argument of KIM's scripts and of CMake's commands.
_RESERVED = frozenset(
    """
    all clean depend edit_cache help install list_install_components package package_source preinstall
    rebuild_cache test ALL_BUILD INSTALL PACKAGE RUN_TESTS ZERO_CHECK Makefile CMakeFiles cmake_force
    cmake_check_build_system default_target codegen test_prep m dl OpenKIM

    TYPE NAME DRIVER_NAME CREATE_ROUTINE_NAME CREATE_ROUTINE_LANGUAGE SM_SPEC_FILE PARAMETER_FILES
    METADATA_FILES PROPERTIES PARENT_SCOPE CACHE

    TARGETS EXPORT ARCHIVE LIBRARY RUNTIME OBJECTS FRAMEWORK BUNDLE PRIVATE_HEADER PUBLIC_HEADER RESOURCE
    FILE_SET CXX_MODULES_BMI INCLUDES DESTINATION PERMISSIONS CONFIGURATIONS COMPONENT OPTIONAL
    EXCLUDE_FROM_ALL RENAME NAMELINK_COMPONENT NAMELINK_ONLY NAMELINK_SKIP RUNTIME_DEPENDENCIES
    RUNTIME_DEPENDENCY_SET
    """.split()
)


def checked_model_name(name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise InputError(
            f"KIM can't take the model name {name!r:.80}: use ASCII letters, digits and underscores, "
            "and don't start with a digit"
        )
    if len(name) > MAX_NAME_LENGTH:
        raise InputError(f"a model name has at most {MAX_NAME_LENGTH} characters, but this has {len(name)}")
    if name in _RESERVED:
        raise InputError(f"the model name {name!r} means something else to KIM's build: choose another")
    return name


def identifiers(names: Iterable[str]) -> dict[str, str]:
    """A distinct C identifier for each name, as KIM demands of parameters. One that is valid stays."""
    names = list(names)
    chosen = {name: name for name in names if name.isascii() and name.isidentifier()}
    taken = set(chosen)
    for name in names:
        if name not in chosen:
            identifier = re.sub(r"[^A-Za-z0-9_]|^(?=[0-9]|$)", "_", name)
            while identifier in taken:
                identifier += "_"
            chosen[name] = identifier
            taken.add(identifier)
    return chosen


def c_string(text: str) -> str:
    """A literal in which every byte that could mean something is an octal escape."""
    escaped = re.sub(
        rb"[^A-Za-z0-9 _.,:;()\[\]=+'-]",
        lambda match: b"\\%03o" % match[0][0],
        text.encode(errors="backslashreplace"),
    )
    return f'"{escaped.decode()}"'
