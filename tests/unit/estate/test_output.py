from html.parser import HTMLParser

import pytest

from saltext_estate.core.output.results import describe_change, runner_return
from saltext_estate.estate import rows
from saltext_estate.estate.output import html_page, terminal

MARKUP = '</td><script>alert("x")</script><img src=//a onerror=1> &amp; {{ 7*7 }}'


def row(system, host, changes=None, **more):
    one = rows.Row(system, system, host, **more)
    one.add_changes(changes or {}, True, lambda path, old, new: new is None)
    return one


def table(*every):
    return terminal.render(runner_return({}, lambda: rows.build_report(list(every), dry=True))).splitlines()


def test_what_destroys_or_needs_a_person_comes_first_and_shared_lines_stand_once():
    clock = {"clock": {"zone": describe_change("utc", "cet")}}
    assert table(
        row("nodegrid", "con-1", clock | {"name": describe_change("", "one ")}),
        row("nodegrid", "con-2", clock),
        row("nodegrid", "con-3"),
        row("deployd", "host", {"file": {"diff": "-a\n+b"}}, approvals={"deployd/last": "Ready?"}),
        row("rancher", "infra", {"old-one": {"cluster": describe_change("rke2", None)}}),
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
    ("words", "dry", "status"),
    [
        (["unchanged"], True, "ok"),
        (["changed", "pending", "waiting"], False, "pending"),
        (["pending", "failed"], False, "failed"),
        (["would change", "failed"], True, "failed"),
    ],
)
def test_the_worst_row_decides(words, dry, status):
    assert rows.build_report([row("nodegrid", word, status=word) for word in words], dry).status == status


def test_a_hosts_text_does_not_steer_the_terminal():
    lines = table(
        row("nodegrid", "a\x1b[2J", {"x": describe_change("\x1b]0;t\x07", "\rb")}).hold("failed", "\x9b1m")
    )
    assert all(line.isprintable() for line in lines)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.texts.append(data)


def rendered(text):
    full = row("nodegrid", text, {text: describe_change(text, None)}, approvals={"a": text}, notes=[text])
    return Page(
        html_page.render(rows.build_report([full.hold("failed", text), row("rancher", text)], dry=True))
    )


def test_users_text_stays_text_on_a_page_that_loads_nothing():
    plain, marked = rendered("plain"), rendered(MARKUP)
    assert (marked.tags, marked.attributes) == (plain.tags, plain.attributes)
    assert marked.texts == [text.replace("plain", MARKUP) for text in plain.texts]
    assert sum(MARKUP in text for text in marked.texts) > 8
    assert not marked.tags & {"script", "link", "img", "iframe"}


def test_why_each_host_failed_stands_before_the_advice_that_they_share():
    lines = table(*(row("nodegrid", host).hold("failed", f"{host} refused.\nReconnect.") for host in "ab"))
    assert [line.split("  ")[-1].strip() for line in lines[1:4]] == ["a refused.", "b refused.", "Reconnect."]
