"""What a runner returns, and how a terminal shows it."""

import pytest

from saltext_estate.core.output import results, text_table


@pytest.mark.parametrize(
    ("status", "exit_code", "stops_orchestration"),
    [("ok", 0, False), ("failed", 1, True), ("changes", 3, False), ("pending", 4, True)],
)
def test_each_status_has_its_exit_code(status, exit_code, stops_orchestration):
    context = {}
    assert results.runner_return(context, lambda: results.Report(status, "", {}, []))["retcode"] == exit_code
    assert bool(context["retcode"]) is stops_orchestration


def test_a_report_reads_as_a_table_without_control_characters():
    rows = {"a": {"errors": [], "warnings": []}, "b": {"errors": ["one", "t\x1bwo"], "warnings": []}}
    report = results.Report("failed", "1 of 2", rows, ["b"])
    assert text_table.render_report(results.runner_return({}, lambda: report)).splitlines() == [
        "TARGET  STATUS  ERRORS",
        "a       ok",
        "b       failed  one",
        "                t?wo",
        "",
        "failed: 1 of 2",
    ]


def test_a_deleted_item_takes_a_line_for_each_field():
    changes = {"bob": {"old": {"group": "admin", "shell": "cli"}, "new": None}}
    report = {"status": "changes", "summary": "", "failed": [], "results": {"con": {"changes": changes}}}
    lines = text_table.render_report(report).splitlines()
    assert [line.partition("bob: ")[2] for line in lines[1:3]] == [
        "group: admin -> none",
        "shell: cli -> none",
    ]
