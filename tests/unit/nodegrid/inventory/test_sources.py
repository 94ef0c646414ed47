import csv
import datetime
import io
import re
import sys
import threading
import time
import zipfile

import pytest
import salt.config

from estate_lab.web import Response
from saltext_estate.core.errors import InputError
from saltext_estate.estate.pillar_checks.validate import declared_systems, validate_pillar
from saltext_estate.nodegrid.inventory import loading, tables
from saltext_estate.nodegrid.inventory.tables.reader import TableReader
from tests.support import NETWORK
from tests.unit.nodegrid.inventory.support import GROUPS, SECRET, make_workbook

ROWS = [
    ["id", "host", "port", "password", "groups", f"nodegrid:settings:{NETWORK}:hostname", "site:note"],
    ["con-1", "192.0.2.1", "22", "007", "ams", "one", "Zürich\nhall 2"],
    ["con-2", "192.0.2.2", "", "", "ams, lab", "", ""],
]
COMMON = {"proxytype": "nodegrid", "username": "root", "timeouts": {"connect": 5}}
EXPECTED = {
    "con-1": {
        "proxy": {**COMMON, "host": "192.0.2.1", "port": 22, "password": "007"},
        "nodegrid": {"gateway": "gw-ams", "licenses": ["A"], "settings": {NETWORK: {"hostname": "one"}}},
        "site": {"note": "Zürich\nhall 2"},
    },
    "con-2": {
        "proxy": {**COMMON, "host": "192.0.2.2", "port": 24, "password": "0042"},
        "nodegrid": {"gateway": "gw-ams", "licenses": ["B"]},
    },
}


def format_csv(rows=ROWS, cell=str, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows([map(cell, row) for row in rows])
    return text.getvalue()


CSV_VARIANTS = {
    "clean": format_csv(),
    "semicolons": format_csv(delimiter=";"),
    "tabs": format_csv(delimiter="\t"),
    "sep line": "sep=;\n" + format_csv(delimiter=";"),
    "bom and crlf": format_csv().replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": format_csv(delimiter="\t").encode("utf-16"),
    "windows-1252": format_csv(delimiter=";").encode("cp1252"),
    "header again": format_csv([*ROWS[:2], [header.upper() for header in ROWS[0][:5]], ROWS[2][:5]]),
    "header in another order": format_csv([*ROWS[:2], ROWS[0][::-1], ROWS[2][::-1]]),
    "comment rows": format_csv([ROWS[0], ["#####"], ["# Amsterdam", *"abcdefgh"], *ROWS[1:]]),
    "comments in capitals": format_csv([ROWS[0], ["#RETIRED!"], ["#S/N", "unknown"], *ROWS[1:]]),
    "notes in capitals": format_csv([[*ROWS[0], "#S/N", "#OK?"], [*ROWS[1], "1", "x"], ROWS[2]]),
    "notes before a second header": format_csv([*ROWS[:2], ["# Rack", *ROWS[0]], ["r2", *ROWS[2]]]),
    "title rows": format_csv([["Consoles, by id; 2026"], [], *ROWS], delimiter=";"),
    "header case": format_csv([[f" {header.upper()} " for header in ROWS[0][:-1]] + ROWS[0][-1:], *ROWS[1:]]),
    "blank rows": format_csv([ROWS[0], [], ROWS[1], [""] * 7, ROWS[2], [" "]]),
    "empty columns": format_csv([["", *row, "", ""] for row in ROWS]),
    "notes": format_csv([[*row, "# Notes"] for row in ROWS]),
    "non-breaking spaces": format_csv(cell=lambda cell: f"\xa0{cell}\xa0".replace(" ", "\xa0")),
    "decimal ports": format_csv().replace(",22,", ",22.0,"),
    "apostrophes": format_csv(cell=lambda cell: cell and f"'{cell}"),
}


@pytest.mark.parametrize("form", CSV_VARIANTS)
def test_a_csv_reads_the_same_however_it_was_saved(master, form):
    master.write(CSV_VARIANTS[form])
    assert master.all_pillars() == EXPECTED


@pytest.mark.parametrize("shape", ["  con-1:\n{}  con-2:\n{}", "  - id: con-1\n{}  - id: con-2\n{}"])
def test_yaml_gives_what_the_csv_gives(master, shape):
    first_device = f"""\
    <<: {{host: 192.0.2.1, port: 1}}
    port: "22"
    password: 007
    groups: ams
    nodegrid: {{settings: {{{NETWORK}: {{hostname: one}}}}}}
    site: {{note: "Zürich\\nhall 2"}}
"""
    master.options.clear()
    devices = shape.format(first_device, "    proxy: {host: 192.0.2.2}\n    groups: [ams, lab]\n")
    master.write(f"{GROUPS}devices:\n{devices}", "all.yaml")
    assert master.all_pillars() == EXPECTED


ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(
    f"a{number + 1}: &a{number + 1} [{f'*a{number},' * 9}]\n" for number in range(12)
)
BAD_SHEETS = [
    ("Title\nid,host\na,h\n\na,i\n", "all.csv, row 5: the id a is also at all.csv, row 3"),
    ("id,host,pasword\n", "row 1, column pasword: unknown column. Did you mean password?"),
    ("id,host,proxy:key_fle\n", "Did you mean key_file?"),
    ("id,host,nodgrid:gateway\n", "Did you mean nodegrid?"),
    ("id,host,NODEGRID:SETTINGS:/SETTINGS/SNMP/SYSTEM:X\n", "the case of this path is in doubt"),
    ("id,host,nodegrid:settings:/settings/network settings:x\n", "row 1, column nodegrid:settings"),
    ("id,host,proxy:host\n", "column 2 sets this too"),
    ("id,host,groups\na,h,amss\n", "row 2: group 1 of this device is unknown. Did you mean ams?"),
    (f"id,host,password,groups\na,h,x,{SECRET}\n", "There are: ams, lab."),
    (f"id,host,password\na,h,x,{SECRET}\n", "row 2: the row has 4 cells and its header has 3"),
    (f"id,host,groups,password\na,h,ams,{SECRET},\n", "row 2: the row has 5 cells and its header has 4"),
    (f"id,host,password,\na,h,x,{SECRET}\n", "row 2: a cell has no header"),
    ("id,host\na,h\nName,Host\nb,h\n", "row 3: this looks like a header"),
    (f"id,host,password\nid,h,{SECRET}\n", "row 2: this looks like a header"),
    *(
        (f"id,host,password\na,h,{error}\n", "row 2: password holds a spreadsheet error")
        for error in (
            "#N/A",
            "#REF!",
            "#DIV/0!",
            "#NAME?",
            "#NV",
            "#¡VALOR!",
            "#\u041d/\u0414",
            "Err:502",
            "#######",
        )
    ),
    ("id,host\n#BEZUG!,h\n", "row 2: id holds a spreadsheet error"),
    ("id,host\n#N/A,h\n", "row 2: id holds a spreadsheet error"),
    ("id,host,site:rack\na,h,#VALUE!\n", "row 2: rack holds a spreadsheet error"),
    ("id,host,#REF!\na,h,x\n", "row 1: a header is a spreadsheet error"),
    ("id,host,site:serial\na,h,1E+11\n", "has rounded serial"),
    *((f"id,host\na,{host}\n", "reads as octal") for host in ("127.000.000.010", "10.1", "0x7f.0.0.1", "42")),
    (f'id,host,password\na,h,"{SECRET}\nb,h,x\n', "row 2: a quote is not closed"),
    (f"id,host,password\na,h,'{SECRET}\n", "starts with an apostrophe"),
    ("id,host,password\na,h,1.23457E+11\n", "has rounded password"),
    (f"id,host,port\na,h,{SECRET}\n", "row 2: port: need a number"),
    ("id,host\na,\n", "row 2: the host is missing"),
    ("id,host\na,10.0.0.1/24\n", "row 2: host: need"),
    ("id,host\n../a,h\n", "row 2: need an id"),
    (f"a,h,{SECRET}\n", "need a header row"),
    ("", "need a header row"),
    (f"id,host,password\na,h,{SECRET}€\n".encode("cp1252"), "row 2: password has a secret outside ASCII"),
    (f"id,host,a:url\na,h,ftp://u:{SECRET}ü@h\n".encode("cp1252"), "row 2: url has a secret outside ASCII"),
    ("id,host\na,h\n".encode("utf-16-le"), "not text in a known encoding"),
    ("id,host,a:b\na,h,Zürich\n".encode("utf-8-sig") + "b,h,Köln\n".encode("cp1252"), "known encoding"),
    ("x" * (8 * 2**20 + 1), "larger than 8 MiB"),
    ("id,host\n" + "".join(f"c{number},h\n" for number in range(10_001)), "at most 10,000 devices"),
    ("id,host\n" + "a,\n" * 1000, "The rest was not read."),
]
BAD_DOCUMENTS = [
    ("devices:\n  a: {host: h}\n  a: {host: i}\n", "all.yaml, line 3: a is also at line 2"),
    ("devices:\n- {id: a, host: h}\n- {id: a, host: i}\n", "line 3: the id a is also at all.yaml, line 2"),
    ("devices:\n  a: {hots: h}\n", "line 2: unknown key hots. Did you mean host?"),
    ("device: {}\n", "Did you mean devices?"),
    ("devices: 3\n", "line 1: need a mapping"),
    ("devices:\n  a: {host: h, proxy: {proxytype: dummy}}\n", "always nodegrid"),
    (f"devices:\n  a:\n    password: !{SECRET}\n", "line 3: YAML reads a value that starts with !"),
    (f"devices:\n  a:\n    password: *{SECRET}\n", "line 3: this is not valid YAML"),
    (f"devices:\n  a: {{host: h, password: x,{SECRET}}}\n", "Quote a value that holds a comma"),
    (f"devices:\n  a: {{host: h, proxy: {{password: x,{SECRET}}}}}\n", "line 2: a key has no value"),
    (f"devices:\n  a:\n    password: #{SECRET}\n", "line 3: YAML reads # as the start of a comment"),
    (f"devices:\n  ü:\n    password: ü #{SECRET}\n", "line 3: YAML reads # as the start of a comment"),
    ("devices:\n  a:\n    username: #1\n", "line 3: YAML reads # as the start of a comment"),
    (f"devices:\n  a:\n    password: # {SECRET}\n", "line 3: the password is empty"),
    (f"devices:\n  a:\n    password: &{SECRET}\n", "line 3: YAML reads a value that starts with &"),
    (f"devices:\n  a:\n    password: ! {SECRET}\n", "line 3: YAML reads a value that starts with !"),
    (f"devices:\n  a:\n    password: !!{SECRET}\n", "line 3: YAML reads a value that starts with !"),
    ("devices:\n  a: {host: h, password: Null}\n", "line 2: YAML reads this password as null"),
    (f"devices:\n  a:\n    password: {SECRET}ü\n".encode("cp1252"), "line 3: password has a secret outside"),
    ("devices:\n  a: {host: 127.000.000.010}\n", "line 2: host: need four numbers"),
    ("devices: &a [*a]\n", "inside its own anchor"),
    ("[" * 40 + "]" * 40, "more than 30 levels"),
    (ALIAS_BOMB, "500,000 keys and values"),
    ("", "need a mapping"),
]
BAD_FILES = [("all.csv", *case) for case in BAD_SHEETS] + [("all.yaml", *case) for case in BAD_DOCUMENTS]


@pytest.mark.parametrize(("name", "content", "message"), BAD_FILES, ids=[case[2] for case in BAD_FILES])
def test_a_bad_inventory_is_refused_with_its_place_and_no_secret(master, name, content, message):
    master.write(content, name)
    assert message in master.load_error()


@pytest.mark.parametrize(
    "typed", ["123456", "007", "1.10", "22:23", "0x1F", "1_000", "TRUE", "no", "a#b", "ü"]
)
def test_a_password_in_yaml_is_the_text_that_was_typed(master, typed):
    master.write(f"devices:\n  a:\n    host: h #old\n    password: {typed} # a comment\n", "all.yaml")
    assert master.pillar("a")["proxy"]["password"] == typed


@pytest.mark.parametrize(("cell", "password"), [("#Secret1", "#Secret1"), ("'#N/A", "#N/A"), ("Grüezi",) * 2])
def test_a_password_that_only_looks_doubtful_is_read(master, cell, password):
    master.write(f"id,host,password\na,h,{cell}\n")
    assert master.pillar("a")["proxy"]["password"] == password


@pytest.mark.parametrize("key", ["host", "jump_host"])
def test_pillar_has_no_address_that_ssh_reads_as_octal(key):
    proxy = {"proxytype": "nodegrid", "host": "10.0.0.10", "username": "admin", "password": "x"}
    assert validate_pillar({"proxy": {**proxy, "jump_host": "me@10.0.0.10:22"}}, None)["errors"] == []
    (error,) = validate_pillar({"proxy": {**proxy, key: "10.0.0.010"}}, None)["errors"]
    assert f"proxy:{key}: need four numbers" in error


# Workbooks


def test_a_workbook_gives_what_the_csv_gives(master):
    def edit(sheet):
        sheet["C4"] = 22
        sheet["H3"] = "# Bought"
        sheet["H4"] = datetime.date(2026, 1, 2)
        sheet["XFD1048576"].number_format = "0.00"
        sheet.merge_cells("A1:D1")
        sheet.parent.create_sheet("Read me", 0).append(["Ask", "the NOC"])
        sheet.parent.create_sheet("Sites").append(["ID", "City"])
        for title, state in (("# Retired", "visible"), ("Lookup", "hidden")):
            skipped_sheet = sheet.parent.create_sheet(title)
            skipped_sheet.sheet_state = state
            skipped_sheet.append(["id", "host"])
            skipped_sheet.append(["con-9", "h"])

    master.write(make_workbook([["Consoles"], [], *ROWS], edit), "all.xlsx")
    assert master.all_pillars() == EXPECTED


def test_a_workbook_is_read_as_it_is_shown(master):
    def edit(sheet):
        sheet.merge_cells("C2:C3")
        sheet["D2"].number_format = "000"

    rows = [["id", "host", "password", "site:rack"], [101, "h", "Grüezi_x000D_\n", 7], ["b", "h", "", True]]
    master.write(make_workbook(rows, edit), "all.xlsx")
    pillars = master.all_pillars()
    assert [pillar["proxy"]["password"] for pillar in pillars.values()] == ["Grüezi", "Grüezi"]
    assert (pillars["101"]["site"], pillars["b"]["site"]) == ({"rack": "007"}, {"rack": "TRUE"})


@pytest.mark.parametrize("password", ["'123", "'abc", "#N/A", "#SECRET!", "1E+11", "007", "abc"])
def test_a_cell_that_was_typed_after_an_apostrophe_is_read_as_it_is_shown(master, password):
    def edit(sheet):
        sheet["C2"].data_type = "s"
        sheet["C2"].quotePrefix = True  # a workbook keeps the apostrophe as a format

    master.write(make_workbook([["id", "host", "password"], ["a", "h", password]], edit), "all.xlsx")
    assert master.pillar("a")["proxy"]["password"] == password


@pytest.mark.parametrize(("result", "password"), [("looked-up", "looked-up"), ("", "0042")])
def test_a_formula_gives_its_stored_result(master, result, password):
    data = io.BytesIO()
    uncalculated = io.BytesIO(make_workbook([["id", "host", "password"], ["a", "h", "=X1"]]))
    with zipfile.ZipFile(uncalculated) as source, zipfile.ZipFile(data, "w") as target:
        for name in source.namelist():
            calculated = f'<c r="C2" t="str"><f>X1</f><v>{result}</v></c>'
            target.writestr(name, re.sub('<c r="C2".*?</c>', calculated, source.read(name).decode()))
    master.write(data.getvalue(), "all.xlsx")
    assert master.pillar("a")["proxy"]["password"] == password


@pytest.mark.parametrize(
    ("column", "value", "number_format", "message"),
    [
        ("password", 712345, "General", "holds password as a number"),
        ("password", 712345, "@", "holds password as a number"),
        ("password", datetime.date(2026, 3, 1), "d-mmm", "holds password as a date"),
        ("password", True, "General", "holds password as a boolean"),
        ("password", "#N/A", "General", "password holds a spreadsheet error"),
        ("password", "=X1", "General", "password is a formula without a result"),
        ("nodegrid:licenses", 1234, "General", "holds licenses as a number"),
        ("site:version", 1.1, "General", "holds version as a number"),
        ("site:serial", 1234567890123450000, "0", "holds serial as a number"),
        ("site:address", 192168100200, "#,##0", "holds address as a number"),
        ("site:window", datetime.time(22, 23), "h:mm", "holds window as a date or time"),
    ],
)
def test_a_cell_that_may_not_be_what_was_typed_is_refused(master, column, value, number_format, message):
    def edit(sheet):
        sheet["C2"].number_format = number_format

    master.write(make_workbook([["id", "host", column], ["a", "h", value]], edit), "all.xlsx")
    assert re.match(f"all.xlsx, sheet Sheet, row 2: .*{message}", master.load_error())


def test_a_workbook_that_is_ambiguous_damaged_or_huge_is_refused(master):
    master.write(make_workbook(ROWS, lambda sheet: sheet.parent.copy_worksheet(sheet)), "all.xlsx")
    assert "the sheets Sheet, Sheet Copy each have a column id" in master.load_error()
    master.write(make_workbook(ROWS)[:-100], "all.xlsx")
    assert "all.xlsx is not a readable workbook" in master.load_error()
    with zipfile.ZipFile(master.folder / "all.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", bytes(2**26 + 1))
    assert "larger than 64 MiB" in master.load_error()


def test_a_broken_workbook_fails_its_new_devices_too(master):
    master.write(make_workbook(ROWS), "all.xlsx")
    master.all_pillars()
    master.write(make_workbook([*ROWS, ["con-3"]]), "all.xlsx")
    with pytest.raises(InputError, match="row 4: the host is missing"):
        master.pillar("con-3")
    assert list(master.pillar("web-1")) == ["nodegrid_inventory_errors"]


def test_only_a_workbook_needs_openpyxl(master, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    monkeypatch.delitem(sys.modules, f"{tables.__name__}.workbook", raising=False)
    monkeypatch.delattr(tables, "workbook", raising=False)
    master.write(format_csv())
    assert master.all_pillars() == EXPECTED
    master.write(b"", "all.xlsx")
    assert "needs the Python package openpyxl. Install saltext-estate[xlsx]" in master.load_error()


# Sources


def test_bad_options_and_an_id_in_two_inventories_are_refused(master):
    assert "need either file or netbox" in master.load_error()
    master.options["file"] = str(master.folder / "none.csv")
    assert master.load_error() == "none.csv cannot be read: No such file or directory."
    master.write(format_csv())
    master.opts["ext_pillar"] *= 2
    assert "two inventories have con-1, con-2" in master.load_error()


def test_a_file_is_read_once_until_it_changes_and_each_pillar_is_a_copy(master, monkeypatch):
    reads = []
    real_read_csv = TableReader.read_csv
    monkeypatch.setattr(TableReader, "read_csv", lambda *args: reads.append(real_read_csv(*args)))
    master.write(format_csv())
    modified_pillar = master.pillar("con-1")
    modified_pillar["proxy"]["timeouts"].clear()
    modified_pillar["nodegrid"]["licenses"].clear()
    assert (master.all_pillars(), master.pillar("web-1"), len(reads)) == (EXPECTED, {}, 1)
    (master.folder / "groups.yaml").write_text(GROUPS.replace("root", "admin"))
    assert master.pillar("con-1")["proxy"]["username"] == "admin"


def test_a_broken_inventory_fails_old_and_new_devices_but_not_other_minions(master):
    broken = "id,host\ncon-3,h\ncon-3,h\n"
    master.write(broken)
    with pytest.raises(InputError):  # nothing tells yet who is a device
        master.pillar("web-1")
    master.write(format_csv())
    master.all_pillars()
    master.write(broken)
    loading._cache.clear()  # as in another process
    for device in ("con-1", "con-3"):
        with pytest.raises(InputError, match="also at"):
            master.pillar(device)
    assert "also at" in validate_pillar(master.pillar("web-1"), None)["errors"][0]
    (record,) = (master.folder / "cache").rglob("*.json")
    assert "".join(record.read_text().split()) == '{"ids":["con-1","con-2"],"version":1}'


# NetBox


@pytest.mark.parametrize("kind", ["v1_token", "v2_token"])
def test_netbox_gives_hosts_groups_and_context_over_several_pages(master, netbox, kind, monkeypatch):
    monkeypatch.setenv("NETBOX_TOKEN", getattr(netbox, kind))
    master.opts = {**salt.config.DEFAULT_MASTER_OPTS, **master.opts, "store": {"driver": "env"}}
    master.opts["extension_modules"] = str(master.folder / "none")
    netbox.options["token"] = "sdb://store/NETBOX_TOKEN" if kind == "v1_token" else netbox.v2_token
    pillars = master.all_pillars()
    addresses = {name: (pillar["proxy"]["host"], pillar["proxy"]["port"]) for name, pillar in pillars.items()}
    assert addresses == {"con-1": ("192.0.2.1", 24), "con-2": ("192.0.2.2", 2222), "con-3": ("192.0.2.3", 23)}
    assert set(pillars["con-2"]) == {"proxy", "nodegrid"}
    assert pillars["con-3"]["nodegrid"]["settings"] == {NETWORK: {"hostname": "three"}}
    assert len(netbox.server.requests) == 2


def test_an_error_in_one_netbox_device_fails_only_that_device(master, netbox):
    netbox.options["address"] = "oob_ip"
    netbox.add("con-3", None, oob_ip="192.0.2.4/24", site="fra")
    netbox.add("master", None, oob_ip="192.0.2.5/24", context={"nodegrid": {"fleet": {}}})
    assert master.pillar("con-1")["proxy"]["host"] == "2001:db8::1"
    for device, message in {"con-2": "no oob_ip", "con-3": "the same name", "master": "cannot come"}.items():
        with pytest.raises(InputError, match=message):
            master.pillar(device)


@pytest.mark.parametrize(
    ("kind", "logic", "matching_value", "other_value", "filter_value"),
    [
        ("text", "loose", "Nodegrid", "not-nodegrid", "nodegrid"),
        ("text", "disabled", "nodegrid", "switch", "nodegrid"),
        ("json", "loose", ["nodegrid"], "switch", "nodegrid"),
        ("boolean", "loose", True, False, True),
        ("boolean", "loose", True, False, 1),
        ("boolean", "loose", False, True, "no"),
        ("integer", "disabled", 7, 17, 7),
        ("decimal", "disabled", 1.5, 1.0, "1.50"),
        ("multiselect", "disabled", ["a", "b"], ["c"], ["b", "d"]),
        ("select", "loose", {"value": "a", "label": "B"}, {"value": "b", "label": "A"}, "a"),
        ("multiselect", "disabled", [{"value": "a", "label": "B"}], [{"value": "b", "label": "A"}], "a"),
        ("object", "disabled", {"id": 7, "name": "a"}, {"id": 8, "name": "b"}, 7),
    ],
)
def test_only_devices_with_the_custom_fields_value_get_pillar(
    master, netbox, kind, logic, matching_value, other_value, filter_value
):
    netbox.add_custom_field("salt", kind, {"con-1": matching_value, "switch": other_value}, logic)
    netbox.options["filters"] = {"cf_salt": filter_value}
    assert (list(master.all_pillars()), master.pillar("switch")) == (["con-1"], {})


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [("boolean", True, "Write true or false"), ("json", {"a": 1}, "JSON object")],
)
def test_a_custom_field_filter_that_cannot_match_is_refused(master, netbox, kind, value, message):
    netbox.add_custom_field("salt", kind, {"con-1": value})
    netbox.options["filters"] = {"cf_salt": "sure"}
    assert message in master.load_error()


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        ("proxy", "ssh_config", "/srv/upload/config"),
        ("proxy", "key_file", "/srv/keys/other"),
        ("proxy", "known_hosts", "/srv/pillar/top.sls"),
        ("proxy", "jump_host", "192.0.2.66"),
        ("proxy", "host_keys", "ignore"),
        ("proxy", "password", "sdb://store/OTHER"),
        ("proxy", "previous", {"password": "sdb://store/OTHER"}),
        ("nodegrid", "settings", {NETWORK: [{"hostname": ["sdb://store/OTHER"]}]}),
        ("nodegrid", "licenses", ["sdb://store/OTHER"]),
        ("nodegrid", "firmware", {"image": "salt://other.iso"}),
        ("nodegrid", "gateway", "gw-other"),
        ("nodegrid", "proxies", {"devices": ["con-1"]}),
    ],
)
def test_a_config_context_chooses_nothing_on_the_master(master, netbox, section, key, value):
    netbox.add("con-4", "192.0.2.4/24", context={section: {key: value}})
    with pytest.raises(InputError, match=f"{section}:{key} cannot come from a config context"):
        master.pillar("con-4")
    assert master.pillar("con-1")["nodegrid"]["gateway"] == "gw-ams"


def test_a_device_deleted_between_pages_hides_no_other(master, netbox):
    def answer(request):
        if len(netbox.server.requests) == 2:
            del netbox.devices[0]
        return netbox.answer(request)

    netbox.devices.append(netbox.devices.pop(3) | {"id": 9})  # con-3 now opens the second page
    netbox.server.answer = answer
    assert list(master.all_pillars()) == ["con-2", "con-3"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"token": SECRET}, "answered 403"),
        ({"ca_file": None}, "TLS failed"),
        ({"url": "http://netbox.invalid"}, "without TLS"),
        ({"filters": {}}, "need at least one"),
        ({"filters": {"manufactuer": "zpe"}}, "Did you mean manufacturer?"),
        ({"filters": {"site": ""}}, "site is empty"),
        ({"filters": {"name": " "}}, "name is empty"),
        ({"filters": {"has_oob_ip": "yes"}}, "must be true or false"),
        ({"filters": {"site": "nowhere"}}, "does not know the value of the filter site"),
        ({"filters": {"cf_salted": True}}, "no custom field salted"),
    ],
)
def test_netbox_options_that_would_mislead_are_refused(master, netbox, options, message):
    netbox.options.update(options)
    assert message in master.load_error()


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (Response(302, headers={"Location": "/login/"}), "redirects are not followed"),
        (Response(200, b"<html>"), "did not answer with a list of devices"),
        (Response.json(200, {"hello": 1}), "did not answer with a list of devices"),
        (Response.json(200, {"count": 10_001, "results": []}), "the limit is 10,000"),
    ],
)
def test_an_answer_that_is_no_device_list_is_refused(master, netbox, response, message):
    netbox.server.answer = lambda request: response
    assert message in master.load_error()


def test_a_silent_netbox_ends_at_the_timeout(master, netbox):
    release = threading.Event()
    netbox.options["timeout"] = 0.2
    netbox.server.answer = lambda request: release.wait(30) and Response(503)
    assert "did not answer in time" in master.load_error()
    release.set()


def test_an_outage_fails_devices_once_the_answer_has_expired_and_is_asked_about_once(
    master, netbox, monkeypatch
):
    pillars_before = master.all_pillars()
    real_monotonic = time.monotonic
    netbox.server.answer = lambda request: Response(503, SECRET.encode())
    assert master.all_pillars() == pillars_before
    monkeypatch.setattr(time, "monotonic", lambda: real_monotonic() + 61)
    assert "answered 503" in master.load_error()
    with pytest.raises(InputError, match="503"):
        master.pillar("con-1")
    assert list(master.pillar("web-1")) == ["nodegrid_inventory_errors"]
    assert len(netbox.server.requests) == 3


# nodegrid:proxies


def test_only_an_ordinary_minion_hosts_proxies():
    pillar = {"nodegrid": {"proxies": {"devices": ["con-1"]}}}
    assert declared_systems(pillar) == ["nodegrid.proxies"]
    assert declared_systems({**pillar, "proxy": {"proxytype": "nodegrid"}}) == ["nodegrid"]
    assert declared_systems({"nodegrid": {"fleet": {}}}) == []


@pytest.mark.parametrize(
    ("proxies", "message"),
    [
        ({"devices": ["con-*"]}, "devices:0: need one id"),
        ({"devices": "a", "absent": "a"}, "both name a"),
        ({"device_config": {"a": {}}}, "device_config names a"),
        ({"config": {"multiprocessing": True}}, "multiprocessing cannot be set"),
    ],
)
def test_bad_proxies_are_refused(proxies, message):
    assert message in validate_pillar({"nodegrid": {"proxies": proxies}}, None)["errors"][0]
