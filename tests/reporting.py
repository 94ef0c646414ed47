"""A pytest plugin that ends the output with the cause of each failure, where a CI log's tail shows it."""

import pytest

MAX_FAILURES = 8
MAX_LINE_LENGTH = 240


def cause_lines(report):
    """Return where the test failed, and the start and end of its message."""
    crash = getattr(report.longrepr, "reprcrash", None)
    text = f"{crash.path}:{crash.lineno}: {crash.message}" if crash else str(report.longrepr)
    lines = [line[:MAX_LINE_LENGTH] for line in text.splitlines() if line.strip()]
    return lines if len(lines) <= 7 else [*lines[:3], "...", *lines[-3:]]


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter):
    result = yield
    failures = [*terminalreporter.getreports("error"), *terminalreporter.getreports("failed")]
    if failures:
        terminalreporter.section("causes")
    # The first failure comes last, since in a sequence of tests the others may only follow from it.
    for report in reversed(sorted(failures, key=lambda report: getattr(report, "start", 0))[:MAX_FAILURES]):
        terminalreporter.line(f"FAILED {report.nodeid}")
        for line in cause_lines(report):
            terminalreporter.line(f"    {line}")
    return result
