"""Compound targets and groups, matched against a real pillar tree and inventory."""

import pytest

from estate_lab.site import write_yaml
from saltext_estate.core.errors import InputError
from saltext_estate.nodegrid.fleet.catalog import DeviceCatalog
from saltext_estate.nodegrid.fleet.targeting import TargetMatcher
from saltext_estate.nodegrid.memory import DeviceMemory

GROUPS = {"ams-1": ["ams"], "ams-2": ["ams", "lab"], "lon-1": ["lab"], "lon-2": []}
MODELS = {"ams-1": "NSR", "ams-2": "GateSR", "lon-1": "NSR"}  # lon-2 has never been logged in to


@pytest.fixture
def catalog(fleet):
    inventory = {
        "groups": {"ams": {"gateway": "gw-ams"}, "lab": {}, "empty": {}, "both": {}},
        "devices": {name: {"host": f"{name}.example", "groups": groups} for name, groups in GROUPS.items()},
    }
    write_yaml(fleet.folder / "inventory.yaml", inventory)
    fleet.config["ext_pillar"] = [{"nodegrid": {"file": str(fleet.folder / "inventory.yaml")}}]
    fleet.config["nodegroups"] = {
        "firsts": "*-1",
        "pair": ["ams-1", "lon-2"],
        "nested": "N@firsts and lon-*",
        "both": "*",
        "spares": "N@ams not ams-1",
        "typo": "N@asm not ams-1",
        "loop": ["ams-1", "or", "N@loop"],
    }
    fleet.write()
    for name, model in MODELS.items():
        DeviceMemory(fleet.opts()["cachedir"], name).put("facts", {"model": model})
    return DeviceCatalog(fleet.opts())


@pytest.mark.parametrize(
    ("target", "selected", "skipped"),
    [
        ("ams-* or lon-1", "ams-1 ams-2 lon-1", ""),
        ("lon-1 or ams-* and not *-1", "ams-2 lon-1", ""),
        ("( lon-1 or ams-* ) not *-1", "ams-2", ""),
        ("N@lab and I@nodegrid:gateway:gw-ams", "ams-2", ""),
        ("not N@ams and not N@empty", "lon-1 lon-2", ""),
        ("N@spares", "ams-2", ""),
        ("N@pair or N@nested", "ams-1 lon-1 lon-2", ""),
        ("E@(ams|lon)-2 and not L@ams-1,ams-2", "lon-2", ""),
        ("J;@proxy;host;lon.*", "lon-1 lon-2", ""),
        ("not G@nodegrid:model:NSR", "ams-2", "lon-2"),
        ("ams-* and P@nodegrid:model:.*SR", "ams-1 ams-2", ""),
        ("lon-2 or G@nodegrid:model:GateSR", "ams-2 lon-2", ""),
    ],
)
def test_a_compound_target_selects_only_what_is_known_to_match(catalog, target, selected, skipped):
    assert TargetMatcher(catalog).select(target, "compound") == (selected.split(), skipped.split())


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("ams-1 lon-1", "need an operator before lon-1"),
        ("ams-* and", "need a target at the end"),
        ("( ams-*", r"need an operator or \) at the end"),
        ("* and not (ams-1 or ams-2)", r"a space on each side of the parenthesis in \(ams-1"),
        ("* and not asm-1", "has the id asm-1. Did you mean ams-1"),
        ("not N@lba", "there is no group lba. Did you mean lab"),
        ("N@typo", "there is no group asm"),
        ("N@loop", "nodegroup loop contains itself"),
        ("N@both", "both the inventory and the master's nodegroups"),
        ("not S@192.0.2.0/24", "S@ cannot match a Nodegrid"),
        ("N@empty", "No Nodegrid matches N@empty"),
        ("not " * 5000 + "*", "may have 200 words"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_selects_nothing_and_is_named(catalog, target, message):
    with pytest.raises(InputError, match=message):
        TargetMatcher(catalog).select(target, "compound")


@pytest.mark.parametrize("target", ["ams-* and not ams-1", "ams-1 or ams-2", "N@ams"])
def test_a_compound_target_without_its_type_gets_a_hint(catalog, target):
    with pytest.raises(InputError, match="add tgt_type=compound"):
        TargetMatcher(catalog).select(target, "glob")


def test_validation_finds_the_devices_of_a_target_that_also_names_a_subnet(catalog):
    assert TargetMatcher(catalog).match_target("ams-* or S@10.0.0.0/8", "compound") == ["ams-1", "ams-2"]
    assert TargetMatcher(catalog).match_target("10.0.0.0/8", "ipcidr") == []


def test_validation_does_not_skip_the_devices_of_a_target_with_an_unknown_id(catalog):
    with pytest.raises(InputError, match="has the id retired"):
        TargetMatcher(catalog).match_target("L@ams-1,retired", "compound")


def test_a_runner_takes_a_group_and_a_compound_target(fleet):
    for name in "abc":
        fleet.add(name)
    fleet.config["nodegroups"] = {"edge": ["a", "c"]}
    assert list(fleet.call("edge", "ping", tgt_type="nodegroup").results) == ["a", "c"]
    assert list(fleet.call("not N@edge", "ping", tgt_type="compound").results) == ["b"]
