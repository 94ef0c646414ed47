"""The sheet with one row a port."""

import csv
import datetime
import io
import time

import pytest

from saltext_estate.core.errors import InputError
from saltext_estate.estate.pillar_checks.validate import validate_pillar
from saltext_estate.nodegrid.inventory import external_pillar, loading, sources
from saltext_estate.nodegrid.inventory.tables import port_table
from tests.unit.nodegrid.inventory.support import GROUPS, SECRET, make_workbook

DEVICE_ROWS = [["id", "host", "port"], ["con-1", "h1", 22], ["con-2", "h2", 22], ["con-3", "h3", 22]]
ROWS = [
    ["id", "port", "name", "groups", "baud_rate", "data_logging", "console:password"],
    ["con-1", "ttyS1", "rtr1", "netops, noc", "115200", "yes", "007"],
    ["con-1", "ttyS2", "007", "", "9600", "no", ""],
    ["con-1", "ttyS3", "", "", "", "", ""],
    ["con-2", "usbS0-1", "rtr1", "noc", "", "", ""],
]
EXPECTED = {
    "con-1": {
        "ttyS1": {
            "name": "rtr1",
            "groups": ["netops", "noc"],
            "baud_rate": "115200",
            "data_logging": "yes",
            "console": {"password": "007"},
        },
        "ttyS2": {"name": "007", "baud_rate": "9600", "data_logging": "no"},
    },
    "con-2": {"usbS0-1": {"name": "rtr1", "groups": ["noc"]}},
    "con-3": None,
}
NODEGRID = {"proxy": {"proxytype": "nodegrid"}}


def format_csv(rows=ROWS, replacements=(), **dialect):
    text = io.StringIO()
    replacements = dict(replacements)
    csv.writer(text, **dialect).writerows([replacements.get(cell, cell) for cell in row] for row in rows)
    return text.getvalue()


def write_ports(master, content, name="ports.csv"):
    (master.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    master.options["ports_file"] = str(master.folder / name)


def all_ports(master):
    return {device_id: pillar["nodegrid"].get("ports") for device_id, pillar in master.all_pillars().items()}


@pytest.fixture
def site(master):
    master.write(format_csv(DEVICE_ROWS))
    write_ports(master, format_csv())
    return master


@pytest.fixture
def reads(monkeypatch):
    """The paths of the sheets of ports that have been parsed."""
    paths = []
    read_ports = sources._read_ports
    monkeypatch.setattr(sources, "_read_ports", lambda *args: paths.append(args[0]) or read_ports(*args))
    return paths


def without_id(row):
    return ["", *row[1:]]


VARIANTS = {
    "clean": format_csv(),
    "excel": format_csv([["Ports, by device"], [], *ROWS], delimiter=";").encode("utf-16"),
    "titles": format_csv(
        [
            ["Device", "Port #", "Port Name", "Group", "Baud Rate", "DataLogging", "Console Password"],
            *ROWS[1:],
        ]
    ),
    "vendor's titles": format_csv(replacements={"id": "ansible_inventory_name", "port": "port_name"}),
    "port numbers": format_csv(replacements={"ttyS1": "1", "ttyS2": "02", "ttyS3": "3.0"}),
    "port spellings": format_csv(replacements={"ttyS1": "TTYS1", "ttyS2": "Port 2", "usbS0-1": "Usbs0-1"}),
    "thousands": format_csv(replacements={"115200": "115,200", "9600": "9.600"}),
    "decimals": format_csv(replacements={"115200": "115\u202f200,00", "9600": "9600.0"}),
    "wide digits": format_csv(replacements={"9600": "\uff19\uff16\uff10\uff10"}),
    "switches": format_csv(replacements={"yes": "TRUE", "no": "N"}),
    "merged ids": format_csv([*ROWS[:2], *map(without_id, ROWS[2:4]), ROWS[4]]),
    "ids as headings": format_csv([ROWS[0], ["con-1"], *map(without_id, ROWS[1:4]), [], ROWS[4]]),
    "sorted by name": format_csv([ROWS[0], ROWS[2], ROWS[4], ROWS[1]]),
    "header in another order": format_csv([*ROWS[:4], ROWS[0][::-1], ROWS[4][::-1]]),
    "notes": format_csv(
        [[*ROWS[0], "Notes", "# Rack"], ["#con-9", "1"], *([*row, "a", "b"] for row in ROWS[1:])]
    ),
}


@pytest.mark.parametrize("form", VARIANTS)
def test_a_sheet_reads_the_same_however_it_was_typed(site, form):
    write_ports(site, VARIANTS[form])
    assert all_ports(site) == EXPECTED
    assert validate_pillar(site.pillar("con-1"), None)["errors"] == []


def test_columns_set_the_fields_of_grants(site):
    write_ports(
        site,
        "id,port,groups,groups:NOC:Power,groups:NOC:session\ncon-1,1,NOC;ops,power_control\ncon-1,2,,,read-only",
    )
    assert all_ports(site)["con-1"] == {
        "ttyS1": {
            "groups": {
                "NOC": {"session": "read-write", "power": "power_control"},
                "ops": {"session": "read-write"},
            }
        },
        "ttyS2": {"groups": {"NOC": {"session": "read-only"}}},
    }


def test_a_device_whose_rows_are_all_spare_has_no_ports_and_not_a_missing_key(site):
    write_ports(site, "id,port\ncon-1,1\ncon-2\n")
    assert all_ports(site) == {"con-1": {}, "con-2": {}, "con-3": None}


def test_a_ports_row_overrides_the_devices_row_and_the_defaults(site):
    defaults = "{licenses: [A], ports: {ttyS2: {parity: Odd, data_logging: 'yes'}}}"
    (site.folder / "groups.yaml").write_text(GROUPS.replace("{licenses: [A]}", defaults))
    site.write("id,host,nodegrid:ports:ttyS2:name,nodegrid:ports:ttyS2:groups\ncon-1,h,x,a;b\ncon-2,h\n")
    assert all_ports(site)["con-1"]["ttyS2"] == {
        **EXPECTED["con-1"]["ttyS2"],
        "parity": "Odd",
        "groups": ["a", "b"],
    }


BAD_SHEETS = [
    (
        "id,port\ncon-1,1\nCON-2,1\n",
        "ports.csv, row 3: no device in all.csv has this id. Did you mean con-2?",
    ),
    (f"id,port\n{SECRET},1\n", "row 2: no device in all.csv has this id. For devices"),
    ("id,port\ncon 1,1\n", "row 2: need an id"),
    ("id,port\ncon-1,7\ncon-2,7\ncon-1,ttyS7\n", "row 4: this device's ttyS7 is also at row 2"),
    ("id,port,name\ncon-1,1,a\ncon-1,2,A\n", "row 3: this device's port at row 2 has the same name"),
    (f"id,port,name\ncon-1,1,{SECRET}!\n", "row 2: name: need up to 200"),
    ("id,port,name\ncon-1,1,ttyS2\n", "row 2: name: this is spelt like a physical port"),
    ("id,port,name\ncon-1,,a\n", "row 2: the port is missing"),
    *(
        (f"id,port\ncon-1,{port}\n", "row 2: port: need one")
        for port in ("1-4", "01-Jan", "7001", "1.5", SECRET)
    ),
    ("id,port\n,1\n", "row 2: the id is blank"),
    ("id,port\ncon-1,1\n\n,2\n", "row 4: the id is blank"),
    ("id,port\ncon-1,1\n#con-2,1\n,2\n", "row 4: the id is blank"),
    ("id,port\ncon-1,1\ncon-1,2\n,3\n", "row 4: the id is blank, but other rows repeat theirs"),
    ("id,port\ncon-1,1\n,2\ncon-2,1\ncon-2,2\n", "row 3: the id is blank, but other rows repeat theirs"),
    (f"id,port,data_logging\ncon-1,1,{SECRET}\n,2,no\n", "row 2: data_logging is a switch"),
    ("id,port,baud\ncon-1,1,auto\ncon-1,2,n/a\n", "row 3: baud_rate needs a whole number"),
    ("id,port,groups\ncon-1,1,a/b\n", "row 2: need the name of a group"),
    ("id,port,baud\ncon-1,1,115,200\n", "row 2: the row has 4 cells"),
    ("id,port,name\ncon-1,1,#N/A\n", "row 2: name holds a spreadsheet error"),
    (
        f"id,port,console:password\ncon-1,1,{SECRET}€\n".encode("cp1252"),
        "row 2: password has a secret outside",
    ),
    (
        "id,port,console:pasword\n",
        "column console:pasword: need a key of console, as in console:username. Did",
    ),
    ("id,port,access:baud_rate\n", "need a field without its page"),
    ("id,port,Speed (bps)\n", "need a field of the port"),
    ("id,port,baud,Baud Rate\n", "column 3 sets this too"),
    ("id,port,Hostname\n", "could be the Nodegrid or the equipment"),
    ("id,host,port\ncon-1,h,22\n", "this is a column of the sheet of devices"),
    ("id,port,name\n", "ports.csv: there are no rows below the header"),
    ("id,name\ncon-1,a\n", "ports.csv: need a header row with the columns id and port"),
    ("", "need a header row"),
]


@pytest.mark.parametrize(("content", "message"), BAD_SHEETS, ids=[case[1] for case in BAD_SHEETS])
def test_a_bad_sheet_is_refused_with_its_row_and_no_secret(site, content, message):
    write_ports(site, content)
    (error,) = site.load_error().splitlines()
    assert message in error


def test_two_columns_that_could_be_the_unit_are_refused(site):
    write_ports(site, "Console Server,Port,Device\ncon-1,1,con-2\n")
    assert "column Device: several columns could name the Nodegrid" in site.load_error()


def test_a_sheet_past_the_limits_is_refused(site, monkeypatch):
    monkeypatch.setattr(port_table, "MAX_PORT_ROWS", 3)
    assert site.load_error() == "ports.csv, row 5: a sheet of ports holds at most 3 rows."
    write_ports(site, bytes(16 * 2**20 + 1))
    assert "larger than 16 MiB" in site.load_error()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ports_file": None}, "ports_file is empty"),
        ({"ports_file": "/ports.yaml"}, "must end in .csv or .xlsx"),
        ({"ports_file": "/all.csv", "file": "/all.csv"}, "only a workbook can be both"),
        ({"file": None}, "or else ports_file alone"),
    ],
)
def test_options_that_would_lose_the_ports_are_refused(site, options, message):
    site.options.update(options)
    assert message in site.load_error()


# Workbooks


def write_site_workbook(master, port_rows=ROWS, edit=lambda sheet: None, device_rows=DEVICE_ROWS):
    def add_ports(device_sheet):
        sheet = device_sheet.parent.create_sheet("Ports", 0)
        for row in port_rows:
            sheet.append([None if cell == "" else cell for cell in row])
        edit(sheet)

    master.write(make_workbook(device_rows, add_ports), "site.xlsx")
    master.options["ports_file"] = master.options["file"]


def test_one_workbook_holds_the_devices_and_their_ports(master):
    def edit(sheet):
        sheet.merge_cells("A2:A4")
        sheet["B2"] = 1
        sheet["C3"] = 7
        sheet["C3"].number_format = "000"
        sheet["E2"] = 115200
        sheet["E2"].number_format = "#,##0"
        sheet["F2"] = True
        sheet["F3"] = 0

    write_site_workbook(master, edit=edit)
    assert all_ports(master) == EXPECTED
    master.opts["ext_pillar"].append({"nodegrid": {"ports_file": master.options.pop("ports_file")}})
    assert set(all_ports(master).values()) == {None}
    pillar = external_pillar.build_pillar(
        master.opts, master.opts["ext_pillar"][1]["nodegrid"], "con-1", NODEGRID
    )
    assert pillar == {"nodegrid": {"ports": EXPECTED["con-1"]}}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda sheet: setattr(sheet, "sheet_state", "hidden"),
            "need a header row with the columns id and port",
        ),
        (
            lambda sheet: sheet.parent.copy_worksheet(sheet),
            "Ports, Ports Copy each have the columns id and port",
        ),
        (
            lambda sheet: sheet.cell(2, 2, datetime.date(2026, 1, 7)),
            "row 2: the workbook holds port as a date",
        ),
        (
            lambda sheet: sheet.cell(2, 5, 115.125),
            "sheet Ports, row 2: the workbook holds baud_rate as a number",
        ),
        (lambda sheet: sheet.cell(2, 7, 7), "row 2: the workbook holds password as a number"),
    ],
)
def test_a_workbook_whose_ports_are_in_doubt_is_refused(master, edit, message):
    write_site_workbook(master, edit=edit)
    assert message in master.load_error()


def test_a_broken_workbook_does_not_fail_the_equipment_that_it_names(master):
    write_site_workbook(master)
    master.all_pillars()
    write_site_workbook(master, [*ROWS, ROWS[1]], device_rows=[*DEVICE_ROWS, ["con-4", "h4"]])
    with pytest.raises(InputError, match="also at row 2"):
        master.pillar("con-4")
    assert list(master.pillar("rtr1")) == ["nodegrid_inventory_errors"]


# Sources


def test_a_missing_sheet_fails_every_device_and_no_other_minion(site):
    site.all_pillars()
    (site.folder / "ports.csv").unlink()
    for device_id in EXPECTED:
        with pytest.raises(InputError, match=r"ports\.csv cannot be read"):
            site.pillar(device_id)
    assert list(site.pillar("rtr1")) == ["nodegrid_inventory_errors"]


def test_the_sheet_is_read_once_until_it_changes_and_each_pillar_is_a_copy(site, reads):
    site.pillar("con-1")["nodegrid"]["ports"]["ttyS1"]["groups"].clear()
    site.write(format_csv(DEVICE_ROWS[:3]))
    assert (all_ports(site)["con-1"], len(reads)) == (EXPECTED["con-1"], 1)
    site.write(format_csv(DEVICE_ROWS[:2]))
    assert "row 5: no device in all.csv has this id" in site.load_error()
    write_ports(site, "id,port,name\ncon-1,9,new\n")
    assert all_ports(site) == {"con-1": {"ttyS9": {"name": "new"}}}


def test_a_device_that_netbox_lacks_fails_alone_and_a_new_answer_rereads_no_sheet(
    master, netbox, reads, monkeypatch
):
    write_ports(master, format_csv([*ROWS, ["con-33", "1"]]))
    netbox.add("con-4", "192.0.2.4/24", context={"nodegrid": {"ports": {"ttyS1": {"name": "a"}}}})
    assert "con-33" in external_pillar.device_ids(master.opts)
    with pytest.raises(
        InputError, match=r"row 6: no device in NetBox's answer has this id\. Did you mean con-3\?"
    ):
        master.pillar("con-33")
    request_count = len(netbox.server.requests)
    real_monotonic = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: real_monotonic() + 61)
    assert master.pillar("con-1")["nodegrid"]["ports"] == EXPECTED["con-1"]
    assert master.pillar("con-4")["nodegrid"]["ports"] == {"ttyS1": {"name": "a"}}
    assert (len(netbox.server.requests), len(reads)) == (2 * request_count, 1)


def test_a_broken_sheet_that_stands_alone_fails_its_old_ids_and_every_nodegrid(master):
    master.options.clear()
    write_ports(master, format_csv())
    assert external_pillar.device_ids(master.opts) == ["con-1", "con-2"]
    write_ports(master, "id,prot\n")
    loading._cache.clear()  # as in another process
    for device_id, pillar in (("con-1", {}), ("con-9", NODEGRID)):
        with pytest.raises(InputError, match="need a header row"):
            external_pillar.build_pillar(master.opts, master.options, device_id, pillar)
    assert list(master.pillar("web-1")) == ["nodegrid_inventory_errors"]


def test_a_device_in_two_sheets_of_ports_is_refused(site):
    site.opts["ext_pillar"].append({"nodegrid": {"ports_file": site.options["ports_file"]}})
    assert "two sheets of ports have con-1, con-2" in site.load_error()
