"""A pytest plugin that lets no skipped test go unnoticed in CI.

With --list-skips FILE it writes their names there, for a run that has more installed. Without, it
fails the run, unless the reason is one that no installation could remove.
"""

import re
from pathlib import Path

import pytest

HARDWARE = re.compile(r"\b(CPU|processor|cores|GPU|root)\b")


def pytest_addoption(parser):
    parser.addoption("--list-skips", type=Path, metavar="FILE")


def pytest_sessionfinish(session):
    config = session.config
    if hasattr(config, "workerinput"):  # The controller of pytest-xdist sees every report.
        return
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    reasons = {report.nodeid: report.longrepr[2] for report in reporter.stats.get("skipped", [])}
    if path := config.getoption("--list-skips"):
        # Whole functions, as their parameters may depend on what is installed.
        path.write_text("".join(sorted({test.partition("[")[0] + "\n" for test in reasons})))
        return
    reporter.line("")
    for test, reason in reasons.items():
        if not HARDWARE.search(reason):
            reporter.write_line(f"CI must run {test}, so install what it lacks. {reason}", red=True)
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
