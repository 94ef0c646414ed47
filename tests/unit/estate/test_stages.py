"""How hosts are assigned to stages, and how stages are ordered and selected."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.errors import InputError
from saltext_estate.estate import config, stages

HOSTS = {
    "nodegrid": ["con-1", "con-2"],
    "proxmox_vm": ["infra"],
    "rancher": ["infra"],
    "infralib": ["dev", "prod"],
}


def arrange(declared, hosts=HOSTS):
    diagnostics = Diagnostics()
    settings = diagnostics.value_or_raise(config.check({"estate": {"stages": declared}}, diagnostics))
    return stages.arrange_stages(settings.stages, hosts)


def hosts_and_predecessors(stage_list):
    return {stage.name: (stage.hosts, sorted(stage.after)) for stage in stage_list}


def test_by_default_only_the_vms_hold_anything_back():
    assert hosts_and_predecessors(arrange({})) == {
        "nodegrid": (["con-1", "con-2"], []),
        "infralib": (["dev", "prod"], []),
        "proxmox_vm": (["infra"], []),
        "rancher": (["infra"], ["proxmox_vm"]),
    }


def test_what_no_stage_takes_comes_last_in_its_usual_order():
    declared = {"nodegrid": {"hosts": "con-1"}, "first": {"system": "infralib", "hosts": ["d*"]}}
    declared["infralib"] = {"after": "first"}
    assert hosts_and_predecessors(arrange(declared)) == {
        "nodegrid": (["con-1"], []),
        "first": (["dev"], []),
        "infralib": (["prod"], ["first"]),
        "nodegrid+others": (["con-2"], ["first", "infralib", "nodegrid"]),
        "proxmox_vm": (["infra"], ["first", "infralib", "nodegrid"]),
        "rancher": (["infra"], ["first", "infralib", "nodegrid", "proxmox_vm"]),
    }


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        (["nodegrid"], "estate:stages: need a mapping by name"),
        ({"nodegird": None}, "stages:nodegird:system: need one of .* Did you mean nodegrid"),
        ({"a/b": {"system": "rancher"}}, "stages:a/b.*need a name of letters"),
        ({"rancher": {"system": "infralib"}}, "name of another system"),
        ({"rancher": {"afer": "x"}}, "stages:rancher:afer: unknown key. Did you mean after"),
        ({"rancher": {"after": "infralb"}, "infralib": None}, "no stage infralb. Did you mean infralib"),
        ({"rancher": {"after": "infralib"}, "infralib": {"after": "rancher"}}, "comes before .* is a cycle"),
        ({"rancher": {"after": "rancher"}}, "rancher comes before rancher"),
        ({"infralib": {"accept_keys": True}}, "a stage of infralib does not accept keys"),
        ({"infralib": {"hosts": "prd"}}, "stages:infralib:hosts: no host of infralib matches prd. Did you"),
        ({"infralib": {"hosts": []}}, "the list is empty"),
        ({"infralib": None, "b": {"system": "infralib"}}, "stages:b:hosts: needed, as infralib takes all"),
        (
            {"infralib": {"hosts": "*"}, "b": {"system": "infralib", "hosts": "dev"}},
            "dev is in the stage infr",
        ),
        ({f"s{n}": {"system": "rancher"} for n in range(51)}, "got 51 stages, and the limit is 50"),
    ],
)
def test_a_wrong_stage_is_named(declared, message):
    with pytest.raises(InputError, match=message):
        arrange(declared)


def test_selected_stages_keep_their_order_through_one_that_is_left_out():
    stage_list = arrange(
        {"proxmox_vm": {"after": "infralib"}, "infralib": None, "rancher": {"after": "proxmox_vm"}}
    )
    assert hosts_and_predecessors(stages.select_stages(stage_list, ["rancher", "infralib"])) == {
        "infralib": (["dev", "prod"], []),
        "rancher": (["infra"], ["infralib"]),
    }
    with pytest.raises(InputError, match=r"no stage ranchr\. Did you mean rancher"):
        stages.select_stages(stage_list, ["ranchr"])


@given(st.data())
def test_every_host_is_in_one_stage_of_its_system_after_all_that_it_waits_for(data):
    pairs = [(system, host) for system, hosts in HOSTS.items() for host in hosts]
    declared = {}
    for number, (system, host) in enumerate(data.draw(st.lists(st.sampled_from(pairs), unique=True))):
        after = data.draw(st.lists(st.sampled_from(list(declared)), unique=True)) if declared else []
        declared[f"s{number}"] = {"system": system, "hosts": [host], "after": after}
    stage_list = arrange(dict(data.draw(st.permutations(list(declared.items())))))
    assert sorted((stage.system, host) for stage in stage_list for host in stage.hosts) == sorted(pairs)
    for position, stage in enumerate(stage_list):
        assert set(stage.after) <= {earlier.name for earlier in stage_list[:position]}


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("con-2", "not hosts. Give target=con-2, or stages=nodegrid$"),
        ("con-*", "or stages=nodegrid$"),
        ("infra", "or stages=proxmox_vm,rancher$"),
        ("plan.json", "estate.apply plan=plan.json$"),
        ("other", "There are nodegrid"),
    ],
)
def test_a_host_or_a_file_in_place_of_a_stage_gets_what_to_type(name, hint):
    with pytest.raises(InputError, match=hint):
        stages.select_stages(arrange({}), [name])
