"""
The inventory against a real NetBox, and the stand-in against the same NetBox.

A test with the fixture ``netbox`` runs on both. Its run on the stand-in is a part of ``make test``.
"""

import pytest
import requests

from estate_lab.netbox import real
from estate_lab.netbox.stand_in import NetBox
from estate_lab.web import Server
from saltext_estate.core.errors import InputError
from saltext_estate.nodegrid.inventory import config
from saltext_estate.nodegrid.inventory import netbox as netbox_source
from tests.support import NETWORK
from tests.system.netbox.devices import CUSTOM_FIELDS, fill
from tests.unit.nodegrid.inventory.support import SECRET, Master

pytestmark = pytest.mark.xdist_group("netbox")

PAGE_SIZE = 2
REAL_MARKS = [pytest.mark.system, pytest.mark.long, pytest.mark.timeout(2400)]


def needs_real_netbox(test):
    for mark in REAL_MARKS:
        test = mark(test)
    return test


@pytest.fixture(scope="module")
def stand_in():
    netbox = NetBox(PAGE_SIZE)
    fill(netbox)
    with Server(netbox.answer, None) as server:
        netbox.url = server.url
        yield netbox


@pytest.fixture(scope="module")
def real_netbox():
    with real.running(PAGE_SIZE) as netbox:
        fill(netbox)
        yield netbox


@pytest.fixture(params=["stand_in", pytest.param("real_netbox", marks=REAL_MARKS)])
def netbox(request):
    return request.getfixturevalue(request.param)


def make_master(folder, netbox, **options):
    master = Master(folder)
    master.options["netbox"] = {
        "url": netbox.url,
        "allow_http": True,
        "token": netbox.v2_token,
        "filters": {"manufacturer": "zpe"},
        "timeout": 120,
        **options,
    }
    return master


def addresses(master):
    pillars = master.all_pillars()
    return {name: (pillar["proxy"]["host"], pillar["proxy"].get("port")) for name, pillar in pillars.items()}


# The inventory, on both


@pytest.mark.parametrize("kind", ["v1_token", "v2_token"])
def test_hosts_groups_and_context_are_read_over_several_pages(tmp_path, netbox, kind):
    master = make_master(tmp_path, netbox, token=getattr(netbox, kind))
    assert addresses(master) == {
        "con-1": ("192.0.2.1", 24),
        "con-2": ("192.0.2.2", 2222),
        "con-3": ("2001:db8::3", 23),
    }
    assert set(master.pillar("con-2")) == {"proxy", "nodegrid"}
    assert master.pillar("con-3")["nodegrid"]["settings"] == {NETWORK: {"hostname": "three"}}
    assert master.pillar("switch") == {}


@pytest.mark.parametrize(
    ("field", "device", "host", "device_without"),
    [
        ("primary_ip4", "con-1", "192.0.2.1", "con-3"),
        ("primary_ip6", "con-3", "2001:db8::3", "con-1"),
        ("oob_ip", "con-1", "2001:db8::1", "con-2"),
    ],
)
def test_a_null_address_fails_only_its_device(tmp_path, netbox, field, device, host, device_without):
    master = make_master(tmp_path, netbox, address=field)
    assert master.pillar(device)["proxy"]["host"] == host
    with pytest.raises(InputError, match=f"it has no {field}"):
        master.pillar(device_without)


def test_a_bad_device_fails_alone(tmp_path, netbox):
    master = make_master(tmp_path, netbox, filters={"manufacturer": ["spare", "zpe"]})
    messages = {"bare": "no primary_ip", "twin": "the same name", "greedy": "proxy:key_file cannot come"}
    for device, message in messages.items():
        with pytest.raises(InputError, match=message):
            master.pillar(device)
    assert master.pillar("con-1")["proxy"]["host"] == "192.0.2.1"


def test_a_config_context_that_is_turned_off_is_not_fetched(tmp_path, netbox):
    master = make_master(tmp_path, netbox, config_context=False)
    assert addresses(master)["con-2"] == ("192.0.2.2", None)
    records = netbox_source._fetch_records(config.NetBox(**master.options["netbox"]), master.opts)
    assert [{"config_context", "local_context_data"} & set(record) for record in records] == [set()] * 4


FILTERS = [
    ({"role": "switch"}, "switch"),
    ({"site": ["ams", "fra"]}, "con-1 switch con-2 con-3"),
    ({"site__n": "ams"}, "con-2"),
    ({"site": "fra", "role": "switch"}, ""),
    ({"status": "planned"}, "con-3"),
    ({"tag": "other"}, "con-1 switch"),
    ({"tag": ["lab", "other"]}, "con-1"),
    ({"tag__n": ["lab", "other"]}, "con-2 con-3"),
    ({"name": ["CON-1", "con-3"]}, "con-1 con-3"),
    ({"name__n": ["CON-1", "con-3"]}, "con-1 switch con-2"),
    ({"has_oob_ip": True}, "con-1"),
    ({"cf_salt_text": "nodegrid"}, "con-1"),
    ({"cf_salt_exact": "Nodegrid"}, "con-1"),
    ({"cf_salt_exact": "nodegrid"}, ""),
    ({"cf_salt_disabled": "nodegrid"}, "con-1"),
    ({"cf_salt_json": "nodegrid"}, "con-1"),
    ({"cf_salt_boolean": True}, "con-1"),
    ({"cf_salt_boolean": 1}, "con-1"),
    ({"cf_salt_boolean": "no"}, "switch"),
    ({"cf_salt_boolean": ["true", "false"]}, "con-1 switch"),
    ({"cf_salt_boolean": ["null", "true"]}, "con-1 con-2 con-3"),
    ({"cf_salt_integer": 7}, "con-1"),
    ({"cf_salt_integer": [7, "null"]}, "con-1 con-2 con-3"),
    ({"cf_salt_integer": "null", "cf_salt_date": "null", "site": "fra"}, "con-2"),
    ({"cf_salt_decimal": "1.50"}, "con-1"),
    ({"cf_salt_date": "2026-01-02"}, "con-1"),
    ({"cf_salt_select": "a"}, "con-1"),
    ({"cf_salt_select": "A"}, ""),
    ({"cf_salt_multiselect": "a"}, "con-1"),
    ({"cf_salt_multiselect": ["b", "a"]}, "con-1 switch"),
    ({"cf_salt_object": 1}, "con-1"),
    ({"cf_salt_multiobject": 1}, "con-1"),
    *(({f"cf_salt_{name}": "null"}, "con-2 con-3") for name in CUSTOM_FIELDS),
]


@pytest.mark.parametrize(("filters", "names"), FILTERS, ids=[str(case[0]) for case in FILTERS])
def test_filters_select_devices(tmp_path, netbox, filters, names):
    master = make_master(tmp_path, netbox, filters={"manufacturer__n": "spare", **filters})
    assert set(master.all_pillars()) == set(names.split())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"token": SECRET}, "answered 403"),
        ({"token": f"nbt_unknown.{SECRET}"}, "answered 403"),
        ({"filters": {"site": "nowhere"}}, "the value of the filter site. Use its slug."),
        ({"filters": {"status": "Active"}}, "the value of the filter status"),
        ({"filters": {"cf_salt_object": "ams"}}, "filter cf_salt_object. Use a value of the field's type"),
        ({"filters": {"cf_salt_integer": "null", "site": "nowhere"}}, "the value of the filter site."),
        ({"filters": {"cf_salt_boolean": "sure"}}, "Write true or false"),
        ({"filters": {"cf_salted": True}}, "no custom field salted"),
    ],
)
def test_a_wrong_token_or_filter_is_reported(tmp_path, netbox, options, message):
    assert message in make_master(tmp_path, netbox, **options).load_error()


# The stand-in, compared with NetBox


def get_devices(netbox, query, authorization="Bearer {v2_token}"):
    """Return the status and the body of an answer, without the server's address in its links."""
    with requests.Session() as session:
        session.trust_env = False
        headers = {"Authorization": authorization.format(**vars(netbox))}
        response = session.get(f"{netbox.url}/api/dcim/devices/?{query}", headers=headers, timeout=120)
    body = response.json()
    for link in ("next", "previous"):
        if body.get(link):
            body[link] = body[link].removeprefix(netbox.url)
    return response.status_code, body


def comparable(value, model):
    """Return ``value`` with only the keys that ``model`` has, less the links and ids of related objects."""
    if isinstance(value, dict) and isinstance(model, dict):
        skipped_keys = ("id", "url") if "display" in model or "manufacturer" in model else ()
        return {key: comparable(value[key], model[key]) for key in model if key not in skipped_keys}
    if isinstance(value, list) and isinstance(model, list):
        return [comparable(*pair) for pair in zip(value, model, strict=True)]
    return value


QUERIES = [
    *("", "limit=0", "limit=1", "limit=250", "offset=7", "offset=99", "unknown=1", "cf_unknown=1"),
    *(f"ordering=id&offset={offset}" for offset in range(0, 9, PAGE_SIZE)),
    *("exclude=config_context", "omit=config_context,local_context_data", "site=ams&site=fra", "site=null"),
    *("site=nowhere&status=nowhere", "site__n=nowhere", "tag=null", "name=null", "has_primary_ip=false"),
    *("has_oob_ip=yes", "cf_salt_text=NODE", "cf_salt_disabled=x", "cf_salt_json=x", "cf_salt_integer=x"),
    *(f"cf_salt_boolean={value}" for value in ("True", "TRUE", "1", "2", "3", "true&cf_salt_boolean=false")),
    *(f"cf_salt_{name}=null" for name in CUSTOM_FIELDS),
]


@needs_real_netbox
@pytest.mark.parametrize("query", QUERIES)
def test_the_stand_in_answers_as_netbox_does(stand_in, real_netbox, query):
    status, body = get_devices(stand_in, query)
    real_status, real_body = get_devices(real_netbox, query)
    assert (status, set(body)) == (real_status, set(real_body))
    assert comparable(body, body) == comparable(real_body, body)
    for device, real_device in zip(body.get("results", ()), real_body.get("results", ()), strict=True):
        assert ("config_context" in device) == ("config_context" in real_device)


@needs_real_netbox
@pytest.mark.parametrize(
    "authorization",
    ["", "Token wrong", "Bearer {v2_token}x", "Token {v1_token}", "Bearer {v1_token}", "Token {v2_token}"],
)
def test_the_stand_in_checks_tokens_as_netbox_does(stand_in, real_netbox, authorization):
    status, body = get_devices(stand_in, "", authorization)
    real_status, real_body = get_devices(real_netbox, "", authorization)
    assert (status, body.get("detail")) == (real_status, real_body.get("detail"))


# What the stand-in lacks


@needs_real_netbox
def test_a_token_that_may_not_view_devices_is_reported(tmp_path, real_netbox):
    master = make_master(tmp_path, real_netbox, token=real_netbox.unprivileged_token)
    assert "answered 403. Check that the token is valid and may view devices" in master.load_error()


@pytest.fixture(scope="class")
def filter_values(real_netbox):
    """Add con-9, which shares nothing with another device, and return the values that select it."""
    ensure = real_netbox.ensure
    ids = {
        "region": ensure("dcim/regions", "nine"),
        "site_group": ensure("dcim/site-groups", "nine"),
        "platform": ensure("dcim/platforms", "nine"),
        "tenant": ensure("tenancy/tenants", "nine"),
        "manufacturer": ensure("dcim/manufacturers", "nine"),
        "role": ensure("dcim/device-roles", "nine"),
    }
    ids["site"] = ensure("dcim/sites", "nine", region=ids["region"], group=ids["site_group"])
    values = dict.fromkeys([*ids, "tag"], "nine")
    ids["location"] = ensure("dcim/locations", "nine", site=ids["site"])
    ids["rack"] = real_netbox.create("dcim/racks", name="nine", site=ids["site"], location=ids["location"])
    real_netbox.add(
        "con-9",
        "192.0.2.99/24",
        manufacturer="nine",
        site="nine",
        role="nine",
        status="staged",
        tags=["nine"],
    )
    real_netbox.update_device(
        "con-9", **{key: ids[key] for key in ("platform", "tenant", "location", "rack")}
    )
    ids["device_type"] = ensure("dcim/device-types", "nine-model")
    values |= {f"{name}_id": object_id for name, object_id in ids.items()}
    values |= {"device_type": "nine-model", "status": "staged", "name": "con-9"}
    values |= {"name__isw": "CON-9", "name__iew": "N-9", "name__ic": "N-9"}
    yield values
    real_netbox.delete_device("con-9")


@needs_real_netbox
class TestWithAnotherDevice:
    @pytest.mark.parametrize(
        "name", [name for name in config._SUPPORTED_FILTERS if not name.startswith("has_")]
    )
    def test_netbox_applies_every_supported_filter(self, tmp_path, real_netbox, filter_values, name):
        """NetBox ignores an unknown filter, and every device would then get the Nodegrids' passwords."""
        other_filter = {"name": ["con-1", "con-9"]} if name != "name" else {"manufacturer": ["zpe", "nine"]}
        filters = {**other_filter, name: filter_values[name.removesuffix("__n")]}
        master = make_master(tmp_path, real_netbox, filters=filters)
        assert list(master.all_pillars()) == ["con-1" if name.endswith("__n") else "con-9"]

    def test_a_config_context_of_a_site_is_read(self, tmp_path, real_netbox, filter_values):
        context = {"proxy": {"username": "from-site", "password": "007"}}
        real_netbox.create(
            "extras/config-contexts", name="nine", sites=[filter_values["site_id"]], data=context
        )
        proxy = make_master(tmp_path, real_netbox, filters={"site": "nine"}).pillar("con-9")["proxy"]
        assert (proxy["username"], proxy["password"]) == ("from-site", "007")
