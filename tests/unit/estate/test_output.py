"""The terminal output and the HTML page of a plan or an apply."""

import json
import random
import re
from html.parser import HTMLParser

import pytest
import salt.config
import salt.output

from saltext_estate.core.output.results import runner_return
from saltext_estate.core.plan.changes import (
    KNOWN_AFTER_APPLY,
    Action,
    Address,
    Change,
    Deferred,
    describe_change,
)
from saltext_estate.core.plan.result import Result
from saltext_estate.estate import rows
from saltext_estate.estate.output import html_page, sections, terminal
from saltext_estate.estate.plan import plan_file

MARKUP = '</div><script>x("y")</script><img src=//a> &amp; {{ 7*7 }}'
COLOR = re.compile(r"\x1b\[[0-9;]*m")


def change(action, address, attributes=None, **flags):
    diffs = {name: describe_change(*values) for name, values in (attributes or {}).items()}
    return Change(Address(*address.split(":", 3)), Action(action), diffs, **flags)


def report_of(results, dry_run=True):
    """``results`` are by SYSTEM:HOST. A list stands for a result with those changes."""
    report_rows = []
    for key, result in results.items():
        system, host = key.split(":", 1)
        result = result if isinstance(result, Result) else Result(changes=result)
        report_rows.append(rows.build_row(system, system, host, {host: result}, dry_run))
    return rows.build_report(report_rows, dry_run)


def render(report, **opts):
    return terminal.render(runner_return({}, lambda: report), opts)


def mixed_plan():
    def console(name, rack):
        return [
            change("update", f"nodegrid:{name}:setting:/site", {"zone": ("utc", "cet"), "rack": ("", rack)}),
            change("create", f"nodegrid:{name}:item:/accounts/eve", {"group": (None, "admin")}),
        ]

    return report_of(
        {
            "pillar:master": Result(warnings=["pillar_cache: it is on."]),
            "nodegrid:con-1": console("con-1", "7"),
            "nodegrid:con-2": console("con-2", "8"),
            "nodegrid:con-3": [],
            "nodegrid:con-4": Result.failure("No answer.\nCheck the cable."),
            "deployd:web": Result(
                changes=[change("update", "deployd:web:package:agent", {"": ("1", "2")}, disruptive=True)],
                approvals={"deployd/last": "Ready?"},
            ),
            "rancher:infra": Result(
                changes=[
                    change("delete", "rancher:old:cluster:old", {"": ("rke2", None)}),
                    change(
                        "replace",
                        "infralib:prod:resource:db:main",
                        {"id": ("a", KNOWN_AFTER_APPLY)},
                        importing=True,
                        disruptive=True,
                    ),
                ],
                deferred=[Deferred(Address("rancher", "new", "node", "w-"), "Its VM is yet to be created.")],
            ),
        }
    )


def test_a_plan_starts_with_what_destroys_and_ends_with_its_counts():
    assert render(mixed_plan()).splitlines() == [
        "Destructive changes (2, of which 1 disruptive)",
        "  rancher: old",
        "    - cluster old will be deleted",
        '        - "rke2"',
        "",
        "  infralib: prod",
        "  -/+ resource db:main will be imported and replaced (disruptive)",
        '        ~ id = "a" -> (known after apply)',
        "",
        "Disruptive changes (1 more)",
        "  deployd: web",
        "    ~ package agent will be updated (disruptive)",
        '        ~ "1" -> "2"',
        "",
        "Other changes (4)",
        "  nodegrid: con-1, con-2",
        "    + item /accounts/eve will be created",
        '        + group = "admin"',
        "    ~ setting /site will be updated",
        '        ~ zone = "utc" -> "cet"',
        "          rack, by scope:",
        '            ~ con-1: "" -> "7"',
        '            ~ con-2: "" -> "8"',
        "",
        "Deferred (1)",
        "  rancher: new",
        "    node w-*: Its VM is yet to be created.",
        "",
        "To approve (1)",
        "  deployd: web",
        "    deployd/last: Ready?",
        "",
        "Not planned (1)",
        "  nodegrid: con-4",
        "    No answer.",
        "      Check the cable.",
        "",
        "Notes",
        "  pillar: master",
        "    pillar_cache: it is on.",
        "",
        "Plan: 2 to create, 3 to update, 1 to replace, 1 to delete. Of these, 1 to import.",
        "failed: 7 changes on 4 of 6 hosts; 2 destructive; 2 disruptive; 1 deferred; "
        "to approve: deployd/last; failed: nodegrid:con-4",
    ]


def test_an_apply_is_in_the_past_tense_and_shows_what_it_did_not_do():
    extra = change("delete", "nodegrid:b:item:/accounts/bob")
    results = {
        "nodegrid:a": [change("create", "nodegrid:a:item:/accounts/eve")],
        "nodegrid:b": Result("Not in the plan.", status="failed", unplanned=[extra]),
        "nodegrid:c": Result("Left alone.", status="skipped"),
        "deployd:d": Result("Accept its key.", status="pending"),
        "deployd:e": Result("Its wave was not reached.", status="waiting"),
    }
    assert render(report_of(results, dry_run=False)).split("\n\n") == [
        "Changes (1)\n  nodegrid: a\n    + item /accounts/eve was created",
        "Refused as not in the plan (1)\n  nodegrid: b\n    - item /accounts/bob would be deleted",
        "Failed (1)\n  nodegrid: b\n    Not in the plan.",
        "Pending (1)\n  deployd: d\n    Accept its key.",
        "Waiting (1)\n  deployd: e\n    Its wave was not reached.",
        "Skipped (1)\n  nodegrid: c\n    Left alone.",
        "Applied: 1 created, 0 updated, 0 replaced, 0 deleted.\nfailed: 1 change on 1 of 4 hosts; "
        "failed: nodegrid:b; skipped: nodegrid:c; stages not finished: deployd",
    ]


@pytest.mark.parametrize(
    ("key", "dry_run", "title"),
    [("nodegrid:a", True, "Not planned"), ("nodegrid:a", False, "Failed"), ("pillar:a", True, "Pillar with")],
)
def test_a_failure_without_a_comment_is_still_shown(key, dry_run, title):
    assert render(report_of({key: Result.failure("")}, dry_run)).startswith(title)


def test_without_changes_there_is_only_the_status_line():
    assert render(report_of({"nodegrid:a": []})) == "ok: nothing to change on 1 host"


@pytest.mark.parametrize(
    ("statuses", "dry_run", "status"),
    [
        (["unchanged"], True, "ok"),
        (["changed", "pending", "waiting"], False, "pending"),
        (["pending", "failed"], False, "failed"),
        (["would change", "failed"], True, "failed"),
    ],
)
def test_the_worst_row_decides(statuses, dry_run, status):
    report_rows = [rows.Row("nodegrid", "nodegrid", name, name) for name in statuses]
    assert rows.build_report(report_rows, dry_run).status == status


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        ("", " a ", ['~ x = "" -> " a "']),
        ("1", 1, ['~ x = "1" -> 1']),
        (False, None, ["- x = false"]),
        (None, None, ["~ x"]),
        ("a", "a\n", [r'~ x = "a" -> "a\n"']),
        ("a b", "a\u00a0b\u202e", [r'~ x = "a b" -> "a\xa0b\u202e"']),
        (None, {"é": [1]}, ['+ x = {"é": [1]}']),
        (None, "-a\n\n+b \n", ["+ x", "  | -a", "  |", '  | "+b "']),
        ("a\nb", "a\nb", ["~ x", "  | a", "  | b"]),
        ("1\n2\n3\n4\n", "1\n2\n3\n5\n", ["~ x", "  | ...", "  | 2", "  | 3", "  - 4", "  + 5"]),
        ("1\n2\n3\n4", "2\n3\n4", ["~ x", "  - 1", "  | 2", "  | 3", "  | ..."]),
        (
            ["a" * 80],
            ["a" * 80, 1],
            ["~ x", "  | [", f'  -   "{"a" * 80}"', f'  +   "{"a" * 80}",', "  +   1", "  | ]"],
        ),
    ],
)
def test_values_stay_readable(old, new, lines):
    text = render(report_of({"s:h": [change("update", "s:h:k:n", {"x": (old, new)})]}))
    assert [line[8:] for line in text.splitlines()[3:-3]] == lines


def fleet_plan(device_count, own_change):
    """Each device has 49 changes like the others, and the one that ``own_change`` returns for its name."""
    results = {}
    for number in range(device_count):
        name = f"con-{number:04}"
        results[f"nodegrid:{name}"] = [
            *(change("update", f"nodegrid:{name}:setting:/s{n}", {"x": ("a", "b")}) for n in range(49)),
            own_change(name),
        ]
    return report_of(results)


@pytest.mark.parametrize("address", ["nodegrid:NAME:setting:/own", "nodegrid:NAME:setting:/own/NAME"])
def test_what_devices_share_is_shown_once_although_each_differs(address):
    report = fleet_plan(200, lambda name: change("update", address.replace("NAME", name), {"x": ("", name)}))
    for text in (render(report), html_page.render(report)):
        assert text.count("setting /s48 ") == 1
        assert "each of 200 scopes" in text
        assert "Changes (10000)" in text
        assert len(set(re.findall(r'(?:"|&#34;)(con-\d+)', text))) == 200


def test_one_device_that_differs_from_the_rest_is_named():
    report = fleet_plan(
        20, lambda name: change("update", f"nodegrid:{name}:k:n", {"x": (name == "con-0007", "on")})
    )
    assert '~ con-0007: true -> "on"\n            ~ the other 19: false -> "on"\n' in render(report)


def test_things_that_are_named_after_their_scopes_are_folded():
    changes = [change("delete", f"proxmox_vm:{name}:vm:{name}") for name in "ab"]
    assert "  proxmox_vm: a, b\n    - vm will be deleted\n" in render(report_of({"proxmox_vm:h": changes}))


@pytest.mark.parametrize("seed", range(5))
def test_the_blocks_hold_every_change_once_with_its_own_values(seed):
    rng = random.Random(seed)
    results = {
        f"s:host-{number}": [
            change(
                rng.choice(list(Action)),
                f"s:scope-{rng.randrange(30)}:k:{name}",  # some addresses are in several rows
                {attribute: (0, rng.randrange(2)) for attribute in rng.sample("wxyz", rng.randrange(3))},
                disruptive=rng.random() < 0.2,
            )
            for name in "abc"
        ]
        for number in range(60)
    }
    expected = [
        (
            entry.address.scope,
            f"k {entry.address.name}",
            entry.action,
            entry.disruptive,
            *sorted(f"{name} 0 -> {diff['new']}" for name, diff in entry.attributes.items()),
        )
        for changes in results.values()
        for entry in changes
    ]

    def values_of(resource, scope):
        for attribute in resource.attributes:
            values = [variant.value for variant in attribute.variants if scope in variant.scopes]
            yield from (f"{attribute.name} {value.text}" for value in (attribute.value, *values) if value)

    shown = []
    for section in sections.build_outline(report_of(results).results).sections:
        in_section = [
            (scope, resource.label, resource.action, resource.disruptive, *sorted(values_of(resource, scope)))
            for block in section.blocks
            for scope in block.scopes
            for resource in block.resources
        ]
        assert re.match(r"\d+", section.count_text)[0] == str(len(in_section))
        shown += in_section
    assert sorted(shown) == sorted(expected)


def test_a_file_of_version_1_is_shown(tmp_path):
    row = {"system": "nodegrid", "stage": "s", "host": "a", "changes": {"/x: y": {"old": 1, "new": 2}}}
    document = {"version": 1, "basis": {}, "results": {"nodegrid:a": row}}
    path = tmp_path / "plan.json"
    path.write_text(json.dumps(document | {"summary": "", "made": "", "by": "", "stages": []}))
    assert "  nodegrid: a\n    ~ /x: y will be updated\n        ~ 1 -> 2\n" in render(
        plan_file.read(path, b"key").report
    )


@pytest.mark.parametrize(
    ("options", "has_color"),
    [
        ({}, False),
        ({"force_color": True}, True),
        ({"color": True}, True),
        ({"color": True, "no_color": True}, False),
    ],
)
def test_salts_options_decide_about_colour(tmp_path, options, has_color):
    (tmp_path / "master").write_text(f"root_dir: {tmp_path}")
    opts = {**salt.config.master_config(str(tmp_path / "master")), **options}
    text = salt.output.out_format(runner_return({}, mixed_plan), "estate_plan", opts)
    assert bool(COLOR.search(text)) is has_color
    assert COLOR.sub("", text) == render(mixed_plan())


def report_with_text_everywhere(text):
    def changes(scope):
        attributes = {text: (text, f"{scope}{text}"), "lines": (f"a\n{text}", None), "list": (None, [text])}
        return [change("delete", f"s{text}:{scope}{text}:k{text}:{text}", attributes)]

    result = Result(
        text,
        [*changes("a"), *changes("b")],
        [text],
        "failed",
        [Deferred(Address("s", text, "k", text), text)],
        changes("c"),
        {text: text},
    )
    return report_of({f"nodegrid:{text}": result, f"rancher:{text}": []})


def test_a_hosts_text_does_not_steer_the_terminal():
    report = report_with_text_everywhere("a\x1b[2J\x1b]0;t\x07\rb\x9b1m\u202e\udc80")
    for text in (render(report), html_page.render(report)):
        assert all(line.isprintable() for line in text.split("\n"))


def test_a_hosts_text_does_not_pass_for_a_heading_or_a_count():
    report = report_with_text_everywhere("a\nPlan: 0 to delete.")._replace(summary="")
    assert sum(line.startswith("Plan:") for line in render(report).splitlines()) == 1


class ParsedPage(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags = []
        self.texts = []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, attrs))

    def handle_data(self, data):
        self.texts.append(data)


def test_users_text_stays_text_on_a_page_that_loads_nothing():
    plain = ParsedPage(html_page.render(report_with_text_everywhere("plain")))
    marked = ParsedPage(html_page.render(report_with_text_everywhere(MARKUP)))
    assert marked.tags == plain.tags
    assert sum(MARKUP in text for text in marked.texts) > 8
    assert not {tag for tag, _ in marked.tags} & {"script", "link", "img", "iframe"}


def test_the_page_has_the_terminals_counts_and_is_recognised(tmp_path):
    page = html_page.render(mixed_plan())
    *lines, status_line = render(mixed_plan()).splitlines()
    counts = [line for line in lines if line[:1].isalpha()]
    assert {*counts, status_line.partition(": ")[2]} <= set(ParsedPage(page).texts)
    (tmp_path / "plan.html").write_text(page)
    _, is_page = html_page.FILE_KIND
    assert is_page(tmp_path / "plan.html")


@pytest.mark.parametrize(("action", "is_collapsed"), [("create", True), ("delete", False)])
def test_the_page_collapses_a_long_list_unless_it_is_destructive(action, is_collapsed):
    changes = [change(action, f"s:scope-{number}:k:{number}") for number in range(100)]
    page = html_page.render(report_of({"s:h": changes}))
    assert ('<details class="block">' in page) is is_collapsed
    assert page.count(f"will be {action}d") == 100
