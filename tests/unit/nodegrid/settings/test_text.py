"""What is typed and what is read, including forms that the emulator does not print."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from estate_lab.nodegrid.quirks import Quirks
from estate_lab.nodegrid.terminal import render
from estate_lab.nodegrid.terminal import syntax as device_syntax
from saltext_estate.nodegrid.settings import comparison, planner
from saltext_estate.nodegrid.settings.desired import DeclaredValue, DesiredSettings
from saltext_estate.nodegrid.settings.text import masking, show_output, syntax
from saltext_estate.nodegrid.settings.text.export import Export
from saltext_estate.nodegrid.transport import prompts


@given(st.text(alphabet="ab ;'\"\\#$=\n\té", max_size=12))
def test_a_value_is_one_value_or_is_refused(value):
    try:
        line = syntax.format_set_line({"description": value})
    except ValueError:
        assert set(value) & set(";\\\n\t") or {"'", '"'} <= set(value)
        return
    quirks = Quirks(semicolon_splits_quotes=True)
    (command,) = device_syntax.split_commands(line, quirks)
    assert device_syntax.parse_assignments(device_syntax.split_words(command, quirks)[1:]) == [
        ("description", value)
    ]


CELLS = st.from_regex(r"([a-z:=*]{1,6}( {1,2}[a-z]{1,4})?)?", fullmatch=True)


@given(st.lists(st.tuples(CELLS, CELLS, CELLS), max_size=5), st.integers(20, 80))
def test_a_table_reads_the_same_at_any_width(cells, columns):
    header = ("name", "total (kb)", "error", "connected through")
    rows = [(f"row{number}", *row) for number, row in enumerate(cells)]
    assert show_output.parse(render.format_table(header, rows, columns)) == [
        dict(zip(header, row, strict=True)) for row in rows
    ]


def test_rows_that_sit_one_off_the_rule():
    table = "  name    port   type\n  ======  =====  ====\n  router ttyS10  usb\n  sw     ttyS2  usb\n"
    assert show_output.parse(table)[1] == {"name": "sw", "port": "ttyS2", "type": "usb"}


def test_a_page_mixes_both_forms_and_holds_a_certificate():
    pem = "-----BEGIN CERTIFICATE-----\nProc-Type: 4\nQUJD\n-----END CERTIFICATE-----"
    page = f"boot mode: a = b\nurl = http://x: y\nempty =\ncertificate:\n{pem}\npart:  X\n"
    assert show_output.parse(page) == {
        "boot mode": "a = b",
        "url": "http://x: y",
        "empty": "",
        "certificate": pem,
        "part": "X",
    }


def test_an_export_keeps_spaces_and_tells_empty_from_switched_off():
    export = Export(
        '/settings/a b="c "\n#/settings/a d=\n#/settings/a e=f\n/settings/a g=h=i\n#g options: x\nnoise'
    )
    assert export.pages == {"/settings/a": {"b": "c ", "g": "h=i"}}
    assert (export.field_names["/settings/a"], export.disabled_values) == (
        list("bdeg"),
        {("/settings/a", "e"): "f"},
    )


def test_prompts_of_every_shape():
    for line in (
        "[a.b@c.example@nodegrid-1 /]# ",
        "[+admin@n 10.0.0.0|255.0.0.0]# ",
        "[admin@n {local_accounts}]# ",
    ):
        assert prompts.parse_prompt(line, frozenset(), "admin").kind == "cli"
    for line in ("x = [admin@n /]# ", "[admin@n /]# x", "admin@n:~$ ", "rack # "):
        assert prompts.parse_prompt(line, frozenset(), "admin") is None


def test_a_password_is_checked_against_a_published_hash():
    # The first SHA-512 vector of Ulrich Drepper's specification of SHA-crypt.
    hashed = (
        "$6$saltstring$svn8UoSVapNtMuq1ukKS4tPQd8iKwSMHWjl/O817G3uBnIFNjnQJuesI68u4OTLiBFdcbYEdFCoEOfaS35inz1"
    )
    assert comparison.is_same_value("password", "Hello world!", hashed) is True
    assert comparison.is_same_value("password", "Hello world", hashed) is False
    assert comparison.is_unreadable("password", "Hello world", "$unknown$salt$hash")


def test_masking_hides_secrets_and_nothing_else():
    assert masking.mask_text("set radius_secret='a b' url=ftp://u:p@h/x; show") == (
        "set radius_secret=******** url=ftp://u:********@h/x; show"
    )
    harmless = "set hash_format_password=no public_key=AAA key_number=1 password_change_at_login=yes"
    assert masking.mask_text(harmless) == harmless


def test_an_hour_outside_the_clock_is_a_setting_like_any_other():
    task = "/settings/scheduler/backup"
    desired = DesiredSettings({task: {"hour": DeclaredValue("23", "")}})
    (edit,) = planner.make_plan(desired, Export(f"{task} hour=4"), "admin").edits
    assert edit.to_send == {"hour": "23"}


@pytest.mark.parametrize(
    ("line", "logged"),
    [
        ("show /system/about", "show /system/about"),
        ("set description='a b' zone=cet", "set description=********"),
        ("delete /settings/snmp/v1_v2_v3 public_default", "delete /settings/snmp/v1_v2_v3 ********"),
        ("show /settings/license/AAAAA-BBBBB", "show /settings/license/********"),
        ("shell echo hunter2", "shell ********"),
    ],
)
def test_a_logged_line_is_masked_from_its_first_value(line, logged):
    assert masking.mask_for_log(line) == logged
