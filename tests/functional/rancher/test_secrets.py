"""Masking the secrets in a cluster's settings and node command."""

import json

import pytest

from saltext_estate.core.config.secrets import MASK

from .helpers import RKE_CONFIG, both_apis


def secret_settings(secret):
    """Return settings that hold ``secret`` in each way that Rancher users write one."""
    manifest = f"kind: Secret\nstringData:\n  config: {secret}-8\n"
    return {
        "agentEnvVars": [
            {"name": "HTTPS_PROXY", "value": f"http://me:{secret}/1@proxy.example:3128"},
            {"name": "VAULT_TOKEN", "value": f"{secret}-2"},
        ],
        "rkeConfig": {
            "machineGlobalConfig": {
                "etcd-s3-secret-key": f"{secret}-3",
                "agent-token": f"{secret}-4",
                "datastore-endpoint": f"mysql://k3s:{secret}-5@tcp(db.example:3306)/k3s",
                "kube-apiserver-arg": [f"oidc-client-secret={secret}-6"],
            },
            "chartValues": {"rancher-vsphere-cpi": {"vCenter": {"password": f"{secret}-7"}}},
            "additionalManifest": manifest,
        },
    }


def test_a_password_in_the_settings_is_masked(manager):
    manager.create_cluster()
    manager.cluster["settings"] = {
        RKE_CONFIG: {"privateRegistries": [{"url": "r.example", "password": "hush-hush"}]}
    }
    assert manager.converge("cluster_present")[f"{RKE_CONFIG}.privateRegistries[0].password"]["new"] == MASK


@both_apis
def test_the_node_command_is_masked_unless_revealed(manager, rancher, kind):
    proxy = {"name": "HTTPS_PROXY", "value": "http://me:hush@proxy.example:3128"}
    manager.create_cluster(kind, settings={"agentEnvVars": [proxy]})
    masked, revealed = (manager.call("node_command", "workers", reveal=flag) for flag in (False, True))
    (token,) = (resource["token"] for resource in rancher.registration_tokens.values())
    assert f"--token {token} --ca-checksum {rancher.ca_checksum}" in revealed
    assert masked == revealed.replace(token, MASK).replace("hush", MASK)


def test_no_secret_shows_as_it_comes_changes_or_goes(manager):
    manager.create_cluster("rke2")
    manager.cluster["settings"] = secret_settings("hush-first")
    added = manager.converge("cluster_present")
    assert added["spec.agentEnvVars[0].value"]["new"] == f"http://me:{MASK}@proxy.example:3128"
    command = manager.call("node_command", "workers")
    manager.cluster["settings"] = secret_settings("hush-second")
    changed = manager.converge("cluster_present")
    assert len(changed) == 8
    manager.cluster["settings"] = {"agentEnvVars": [], "rkeConfig": {"machineGlobalConfig": None}}
    del manager.cluster["network_plugin"]
    del manager.live_cluster("rke2")["spec"]["rkeConfig"]["machineGlobalConfig"]["cni"]
    removed = manager.converge("cluster_present")
    assert removed["spec.agentEnvVars[1].name"] == {"old": "VAULT_TOKEN", "new": None}
    assert "hush" not in json.dumps([added, command, changed, removed])


@both_apis
def test_a_value_from_sdb_stays_masked_after_pillar_has_dropped_it(manager, monkeypatch, tmp_path, kind):
    monkeypatch.setenv("NOTE", "hush-first")
    variable = {"name": "NOTE", "value": "sdb://store/NOTE"}
    manager.create_cluster(kind, settings={"agentEnvVars": [variable]})
    monkeypatch.setenv("NOTE", "hush-second")
    assert list(manager.converge("cluster_present").values()) == [{"old": MASK, "new": MASK}]
    variable["value"] = "plain"
    assert "hush" not in manager.call("node_command", "workers")
    assert list(manager.converge("cluster_present").values()) == [{"old": MASK, "new": MASK}]
    variable["value"] = "other"
    assert list(manager.converge("cluster_present").values()) == [{"old": "plain", "new": "other"}]
    (record,) = (tmp_path / "cache").rglob("sdb-*.json")
    assert "hush" not in record.read_text()


@pytest.mark.parametrize("kind", ["rke1", "rke2"])
def test_a_node_command_that_lags_behind_a_change_is_masked(manager, monkeypatch, kind):
    monkeypatch.setenv("NOTE", "hush-first")
    manager.create_cluster(kind, settings={"agentEnvVars": [{"name": "NOTE", "value": "sdb://store/NOTE"}]})
    former = manager.call("node_command", "workers", reveal=True)
    monkeypatch.setenv("NOTE", "hush-second")
    manager.converge("cluster_present")
    monkeypatch.setattr("saltext_estate.rancher.join.tokens.fetch_token", lambda *_: {"nodeCommand": former})
    assert "hush-first" in former
    assert "hush" not in manager.call("node_command", "workers")


def test_a_refusal_that_quotes_secrets_is_masked(manager, rancher, monkeypatch):
    monkeypatch.setenv("NOTE", 'hush "sdb"')
    manager.create_cluster("rke2", settings=secret_settings("hush-first"))
    manager.cluster["settings"] = {"agentEnvVars": [{"name": "NOTE", "value": "sdb://store/NOTE"}]}
    rancher.faults.webhook_refusal = (
        r'Invalid value: "hush \"sdb\"", hush-first-3, hush-first/1 and hush-first-6'
    )
    ret = manager.state("cluster_present")
    assert ret.comment.endswith(f'Invalid value: "{MASK}", {MASK}, {MASK} and {MASK}')


def test_a_status_message_that_quotes_a_secret_is_masked(manager, rancher):
    manager.build_active_cluster("rke2")
    rancher.faults.stuck_message = rancher.nodes[0]["transitioningMessage"] = "S3 refuses hush-first-3"
    manager.cluster["settings"] = secret_settings("hush-first")
    manager.apply("cluster_present")
    manager.wait_for_state("updating")
    manager.pillar["timeouts"]["active"] = 0.1
    messages = [
        manager.state("cluster_active", test=True).comment,
        manager.state("cluster_active").comment,
        manager.call("clusters")["workers"]["message"],
        manager.call("nodes", "workers")["node-1"]["message"],
        *manager.loader.functions["estate.health"]("rancher")["problems"],
    ]
    assert [f"S3 refuses {MASK}" in message for message in messages] == [True] * 5
