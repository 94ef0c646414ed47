"""Pillar ``nodegrid:ports``, read without a device."""

import re

import pytest
import salt.utils.yaml

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.nodegrid import pillar
from saltext_estate.nodegrid.config import NodegridConfig

EXAMPLE = """
    ttyS7:
      name: rtr1
      baud_rate: 115200
      data_logging: yes
      password: sdb://vault/stored
      groups: [netops, noc]
      console: {username: ops, password: sdb://vault/router}
    ttyS1-1:
      groups: {auditors: {session: no_access, access_log_audit: yes}}
      console: {password: sdb://vault/router}
    usbS1: {name: usbS1, groups: netops}
    usbS0-1: {groups: , console: }
"""


def read(text, resolve=None, **section):
    diagnostics = Diagnostics()
    declaration = pillar.read_nodegrid(
        {"ports": salt.utils.yaml.safe_load(text), **section}, diagnostics, resolve
    )
    return declaration.desired.ports, diagnostics.errors


def texts(values):
    return {name: declared.value for name, declared in values.items()}


def test_ports_are_read_with_their_fields_grants_and_locations():
    lookups = []
    ports, errors = read(EXAMPLE, lambda address: lookups.append(address) or f"s3cret-{address[12:]}")
    assert errors == []
    assert {key: port.name for key, port in ports.items()} == {
        "ttyS7": "rtr1",
        "ttyS1-1": None,
        "usbS1": "usbS1",
        "usbS0-1": None,
    }
    router = ports["ttyS7"]
    assert texts(router.values) == {"baud_rate": "115200", "data_logging": "yes", "password": "s3cret-stored"}
    assert router.values["baud_rate"].location == "pillar nodegrid:ports:ttyS7:baud_rate"
    assert router.values["password"].is_secret
    assert router.console.password.get_secret_value() == "s3cret-router"
    assert [
        {group: texts(grant.values) for group, grant in port.grants.items()} for port in ports.values()
    ] == [
        {"netops": {"session": "read-write"}, "noc": {"session": "read-write"}},
        {"auditors": {"session": "no_access", "access_log_audit": "yes"}},
        {"netops": {"session": "read-write"}},
        {},
    ]
    assert sorted(lookups) == ["sdb://vault/router", "sdb://vault/stored"]
    assert "s3cret" not in repr(ports)


@pytest.mark.parametrize(
    ("text", "key", "message"),
    [
        ("[ttyS7]", "", "need a mapping by physical port"),
        ("ttys7: {name: a}", ":ttys7", "Did you mean ttyS7?"),
        ("7: {name: a}", ":7", "Did you mean ttyS7?"),
        ("ttyS07: {name: a}", ":ttyS07", "Did you mean ttyS7?"),
        ("USBS0-1: {name: a}", ":USBS0-1", "Did you mean usbS0-1?"),
        ("rtr1: {baud_rate: 9600}", ":rtr1", "goes under name"),
        ("ttyS7: rtr1", ":ttyS7", "need a mapping"),
        ("ttyS7:", ":ttyS7", "need a mapping"),
        *(
            (f"ttyS7: {{name: '{name}'}}", ":ttyS7:name", "letters, digits")
            for name in ("a b", "a/b", "a;reboot", "-a", "..", "rtr*", "", "a" * 201, "sdb://v/k")
        ),
        ("ttyS7: {name: }", ":ttyS7:name", "the key is empty"),
        ("ttyS7: {name: yes}", ":ttyS7:name", "quote it"),
        ("ttyS7: {name: 1.10}", ":ttyS7:name", "quote it"),
        ("ttyS7: {name: ttyS8}", ":ttyS7:name", "like a physical port"),
        ("ttyS7: {name: OTHER_DEVICES}", ":ttyS7:name", "means every device"),
        ("{ttyS7: {name: rtr1}, ttyS8: {name: RTR1}}", ":ttyS8:name", "ttyS7 has this name too"),
        ("ttyS7: {nmae: a}", ":ttyS7:nmae", "Did you mean name?"),
        ("ttyS7: {group: [a]}", ":ttyS7:group", "Did you mean groups?"),
        ("ttyS7: {access: {baud_rate: 9600}}", ":ttyS7:access", "directly under the port"),
        ("ttyS7: {baud_rate: }", ":ttyS7:baud_rate", "the key is empty"),
        ("ttyS7: {data_logging: maybe}", ":ttyS7:data_logging", "yes or no"),
        ('ttyS7: {password: "s3cret\\n"}', ":ttyS7:password", "line break"),
        ("ttyS7: {password: x,s3cret}", ":ttyS7", "follows a secret"),
        ("ttyS7: {console: {password: x,s3cret}}", ":ttyS7:console", "follows a secret"),
        ("ttyS7: {console: {pasword: s3cret}}", ":ttyS7:console:pasword", "Did you mean password?"),
        ("ttyS7: {console: s3cret}", ":ttyS7:console", "need a mapping"),
        ("ttyS7: {groups: 'a,b'}", ":ttyS7:groups", "as a list"),
        ("ttyS7: {groups: [a, ../b]}", ":ttyS7:groups:1", "the name of a group"),
        ("ttyS7: {groups: {a: read-only}}", ":ttyS7:groups:a", "the fields of the grant"),
        ("ttyS7: {groups: {a: }}", ":ttyS7:groups:a", "the fields of the grant"),
        ("ttyS7: {groups: {a: {name: b}}}", ":ttyS7:groups:a", "takes its name from the port"),
        ("ttyS7: {groups: {a: {access_log_audit: 2}}}", ":ttyS7:groups:a:access_log_audit", "yes or no"),
    ],
)
def test_a_mistake_is_named_by_its_key_and_shows_no_secret(text, key, message):
    (error,) = read(text)[1]
    assert error.startswith(f"pillar nodegrid:ports{key}: ")
    assert message in error
    assert "s3cret" not in error


def test_all_mistakes_of_a_port_come_at_once():
    ports, errors = read("ttyS7: {name: a b, data_logging: 2, baud_rate: 9600, groups: [a/b], console: []}")
    assert (len(errors), texts(ports["ttyS7"].values)) == (4, {"baud_rate": "9600"})


@pytest.mark.parametrize(
    ("path", "values"),
    [
        ("devices/ttyS7/access", {"baud_rate": 9600}),
        ("devices/rtr1/logging", {"data_logging": False}),
        ("authorization/noc/devices/rtr1", {"session": "read-only"}),
    ],
)
def test_a_field_cannot_be_in_the_settings_too(path, values):
    (error,) = read(EXAMPLE, settings={path: values, "devices/rtr1/access": {"parity": "Odd"}})[1]
    assert error.startswith("pillar nodegrid:ports:ttyS7:")
    assert f"also declared at pillar nodegrid:settings:{path}:" in error


def test_a_login_for_consoles_alone_plans_no_removals():
    assert not pillar.has_device_section({"nodegrid": {"console": {"username": "ops"}}})
    assert pillar.has_device_section({"nodegrid": {"ports": {}}})


def test_an_editor_accepts_the_devices_fields_and_marks_wrong_names():
    schema = NodegridConfig.model_json_schema()
    key_pattern = schema["properties"]["ports"]["propertyNames"]["pattern"]
    port = schema["$defs"]["PortConfig"]
    assert [key for key in ("ttyS7", "ttys7", "usbS0-1") if re.search(key_pattern, key)] == [
        "ttyS7",
        "usbS0-1",
    ]
    assert [name for name in ("r.1", "r 1") if re.search(port["properties"]["name"]["pattern"], name)] == [
        "r.1"
    ]
    assert port["additionalProperties"] is True
