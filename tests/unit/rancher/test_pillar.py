"""Mistakes in the keys for maintenance, which must be named before a plan is made."""

import pytest

from saltext_estate.core.errors import InputError
from saltext_estate.proxmox_vm import pillar as proxmox_pillar
from saltext_estate.rancher import pillar


def load(access=None, **cluster):
    clusters = {"workers": {"kubernetes_version": "v1.33.3+rke2r1", **cluster}}
    return pillar.load(
        {"rancher": {"url": "https://r.example.org", "clusters": clusters, **(access or {})}}, None
    )


@pytest.mark.parametrize("schedule", ["0 */6 * * *", "*/90 0-23 1,31 12 SUN", "@daily"])
def test_a_valid_schedule_is_kept(schedule):
    assert load(snapshots={"schedule": schedule}).clusters["workers"].snapshots.schedule == schedule


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"snapshots": {"schedule": "61 2 * * *"}}, "snapshots:schedule: the minute must be from 0 to 59"),
        ({"snapshots": {"schedule": "0 2 0 * *"}}, "snapshots:schedule: the day must be from 1 to 31"),
        ({"nodes": {"w-1": {"ensure": "absent"}}}, "nodes:w-1: a node has no ensure"),
        (
            {"access": {"allow_restart": ["w-1"]}},
            "allow_restart names VMs, so it belongs in pillar proxmox_vm",
        ),
    ],
)
def test_a_mistake_is_named(keys, message):
    with pytest.raises(InputError, match=message):
        load(**keys)


@pytest.mark.parametrize("key", ["allow_restart", "allow_replace"])
def test_consent_that_can_name_no_vm_is_refused(key):
    access = {"url": "https://pve.example.org", "token_id": "salt@pve!estate", "token_secret": "x"}
    with pytest.raises(InputError, match=f"pillar proxmox_vm:{key}:0: "):
        proxmox_pillar.load({"proxmox_vm": {**access, key: ["node-*"]}}, None)
