"""Connecting to Proxmox, and the functions that only read from it."""

import pytest

from estate_lab.web import CertificateAuthority

PUBLIC_KEY = "-----BEGIN PUBLIC KEY-----\nMIIB+jAN/gkq\n-----END PUBLIC KEY-----\n"


def test_health_names_a_vm_that_is_not_as_declared(minion, proxmox):
    health = minion.loader.functions["estate.health"]
    assert health("proxmox_vm")["problems"] == ["VM web is missing."]
    proxmox.name_delay_seconds = 0
    minion.apply(started=False)
    assert (health("proxmox_vm")["problems"], len(health("proxmox_vm")["certificates"])) == ([], 1)
    minion.web["started"] = True
    assert health("proxmox_vm")["problems"] == ["VM web is stopped."]


def test_an_unchanged_run_makes_two_requests_for_each_vm_over_one_connection(minion, proxmox):
    names = [f"vm-{number}" for number in range(12)]
    proxmox.name_delay_seconds = 0
    minion.pillar["vms"] = dict.fromkeys(names)
    assert minion.converge()["result"] is True

    def states():
        return [minion.state("checked").changes, *(minion.state("present", name).changes for name in names)]

    for run in (states, lambda: [vm["changes"] for vm in minion.converge()["vms"].values()]):
        requests = len(proxmox.requests)
        connections = proxmox.connections
        assert not any(run())
        assert (len(proxmox.requests) - requests, proxmox.connections - connections) == (
            1 + 2 * len(names),
            1,
        )


def test_the_guest_agent_gives_the_minions_key(minion, proxmox):
    minion.apply(started=False)
    assert "VM 100 is not running" in minion.minion_key("web")["comment"]
    minion.apply(started=True)
    assert "No such file" in minion.minion_key("web")["comment"]
    proxmox.read_guest_file = lambda name, path: PUBLIC_KEY[:40]
    assert minion.minion_key("web")["key"] is None
    proxmox.read_guest_file = lambda *arguments: {("web", "/etc/salt/pki/minion/minion.pub"): PUBLIC_KEY}.get(
        arguments
    )
    assert minion.minion_key(name="web")["key"] == PUBLIC_KEY


@pytest.mark.parametrize("suffix", ["", "/", "/api2/json", "/api2/json/", "/#v1:0:18"])
def test_list_with_any_form_of_the_url(minion, proxmox, suffix, monkeypatch):
    monkeypatch.setenv("PVE_TOKEN", proxmox.settings["token_secret"])
    minion.pillar |= {"url": proxmox.settings["url"] + suffix, "token_secret": "sdb://store/PVE_TOKEN"}
    minion.run()
    assert [(vm["vmid"], vm["name"], vm["template"], vm["managed"]) for vm in minion.list()] == [
        (100, "web", False, True),
        (9000, "debian", True, False),
    ]


def test_tls_is_verified_unless_that_is_turned_off(minion, proxmox, tmp_path):
    (tmp_path / "other.pem").write_text(CertificateAuthority().pem)
    minion.pillar["ca_file"] = str(tmp_path / "other.pem")
    assert "TLS failed" in minion.run().comment
    assert proxmox.requests == []
    minion.pillar |= {"ca_file": None, "insecure": True, "token_secret": "wrong"}
    assert minion.run().comment.endswith("401: invalid token value. Check token_id and token_secret.")
