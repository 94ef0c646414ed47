"""The table and the HTML page of a plan."""

from html.parser import HTMLParser

import pytest

from saltext_estate.core.output.results import runner_return
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.estate import rows
from saltext_estate.estate.output import html_page, terminal

MARKUP = '</td><script>alert("x")</script><img src=//a onerror=1> &amp; {{ 7*7 }}'


def make_row(system, host, changes=None, **fields):
    new_row = rows.Row(system, system, host, **fields)
    new_row.add_changes(changes or {}, True, lambda path, old, new: new is None)
    return new_row


def render_table(*table_rows):
    return terminal.render(
        runner_return({}, lambda: rows.build_report(list(table_rows), dry=True))
    ).splitlines()


def test_what_destroys_or_needs_a_person_comes_first_and_shared_lines_appear_once():
    clock = {"clock": {"zone": describe_change("utc", "cet")}}
    assert render_table(
        make_row("nodegrid", "con-1", clock | {"name": describe_change("", "one ")}),
        make_row("nodegrid", "con-2", clock),
        make_row("nodegrid", "con-3"),
        make_row("deployd", "host", {"file": {"diff": "-a\n+b"}}, approvals={"deployd/last": "Ready?"}),
        make_row("rancher", "infra", {"old-one": {"cluster": describe_change("rke2", None)}}),
    ) == [
        "KIND     SYSTEM    HOST         WHAT",
        "destroy  rancher   infra        old-one: cluster: rke2 -> none",
        "approve  deployd   host         deployd/last: Ready?",
        "change   nodegrid  con-1 con-2  clock: zone: utc -> cet",
        'change   nodegrid  con-1        name: "" -> "one "',
        "change   deployd   host         file: diff: none -> -a",
        "                                  +b",
        "",
        "changes: 5 changes on 4 of 5 hosts; 1 destructive; to approve: deployd/last",
    ]


@pytest.mark.parametrize(
    ("statuses", "dry", "status"),
    [
        (["unchanged"], True, "ok"),
        (["changed", "pending", "waiting"], False, "pending"),
        (["pending", "failed"], False, "failed"),
        (["would change", "failed"], True, "failed"),
    ],
)
def test_the_worst_row_decides(statuses, dry, status):
    assert (
        rows.build_report([make_row("nodegrid", name, status=name) for name in statuses], dry).status
        == status
    )


def test_a_hosts_text_does_not_steer_the_terminal():
    lines = render_table(
        make_row("nodegrid", "a\x1b[2J", {"x": describe_change("\x1b]0;t\x07", "\rb")}).set_status(
            "failed", "\x9b1m"
        )
    )
    assert all(line.isprintable() for line in lines)


class ParsedPage(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags = set()
        self.attributes = set()
        self.texts = []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.texts.append(data)


def render_page(text):
    full_row = make_row(
        "nodegrid", text, {text: describe_change(text, None)}, approvals={"a": text}, notes=[text]
    )
    return ParsedPage(
        html_page.render(
            rows.build_report([full_row.set_status("failed", text), make_row("rancher", text)], dry=True)
        )
    )


def test_users_text_stays_text_on_a_page_that_loads_nothing():
    plain = render_page("plain")
    marked = render_page(MARKUP)
    assert (marked.tags, marked.attributes) == (plain.tags, plain.attributes)
    assert marked.texts == [text.replace("plain", MARKUP) for text in plain.texts]
    assert sum(MARKUP in text for text in marked.texts) > 8
    assert not marked.tags & {"script", "link", "img", "iframe"}


def test_why_each_host_failed_comes_before_the_advice_that_they_share():
    lines = render_table(
        *(make_row("nodegrid", host).set_status("failed", f"{host} refused.\nReconnect.") for host in "ab")
    )
    assert [line.split("  ")[-1].strip() for line in lines[1:4]] == ["a refused.", "b refused.", "Reconnect."]
