"""Writing and renewing kubeconfigs, and revoking their tokens."""

import json
import stat

import pytest
import yaml
from salt.exceptions import CommandExecutionError

from estate_lab.rancher.wire import timestamp

MINUTES_PER_DAY = 24 * 60


def test_dry_and_unchanged_runs_create_no_token(manager, rancher):
    assert manager.state("kubeconfig_managed", test=True).result is None
    manager.create_cluster()
    assert [manager.state("kubeconfig_managed", test=True).result for _ in range(2)] == [None, None]
    assert manager.call("kubeconfig", "workers", test=True)["changes"]
    assert (rancher.tokens, manager.kubeconfig.exists()) == ({}, False)
    assert manager.apply("kubeconfig_managed")
    assert manager.apply("kubeconfig_managed") == manager.call("kubeconfig", "workers")["changes"] == {}
    assert (list(rancher.tokens), len(manager.writes())) == ([manager.token_name()], 2)
    assert stat.S_IMODE(manager.kubeconfig.stat().st_mode) == 0o600


def test_the_function_writes_to_its_path_and_returns_no_secret(manager, rancher, tmp_path):
    manager.create_cluster()
    answer = manager.call("kubeconfig", "workers", path=str(tmp_path / "other.yaml"))
    assert rancher.secrets()[-1] in (tmp_path / "other.yaml").read_text()
    assert rancher.secrets()[-1] not in json.dumps(answer)
    with pytest.raises(CommandExecutionError, match="absolute"):
        manager.call("kubeconfig", "workers", path="other.yaml")


@pytest.mark.parametrize(
    "edit",
    [
        {"created": timestamp(-24 * MINUTES_PER_DAY), "expiresAt": timestamp(6 * MINUTES_PER_DAY)},
        {"created": timestamp(-31 * MINUTES_PER_DAY), "expiresAt": timestamp(-MINUTES_PER_DAY)},
        {"enabled": False},
    ],
    ids=["nearly expired", "expired", "disabled"],
)
def test_a_renewal_revokes_the_old_token(manager, rancher, edit):
    manager.create_cluster()
    manager.apply("kubeconfig_managed")
    old = manager.token_name()
    rancher.tokens[old] |= edit
    assert set(manager.converge("kubeconfig_managed")) == {str(manager.kubeconfig), f"token {old}"}
    assert list(rancher.tokens) == [manager.token_name()] != [old]


@pytest.mark.parametrize(
    "setting",
    [
        {"kubeconfig-default-token-ttl-minutes": "960"},
        {"kubeconfig-default-token-ttl-minutes": "0"},
        {"kubeconfig-generate-token": "false"},
    ],
    ids=["short", "endless", "none"],
)
def test_no_kind_of_token_is_renewed_on_every_run(manager, rancher, setting):
    manager.create_cluster()
    rancher.store.settings |= setting
    assert list(manager.converge("kubeconfig_managed")) == [str(manager.kubeconfig)]


def test_a_recreated_cluster_gets_a_new_kubeconfig(manager, rancher):
    manager.create_cluster()
    manager.apply("kubeconfig_managed")
    rancher.store.remove_cluster(rancher.clusters["workers"])
    manager.create_cluster()
    assert manager.converge("kubeconfig_managed")[str(manager.kubeconfig)]["old"] == "for an earlier cluster"
    assert rancher.clusters["workers"]["id"] in manager.kubeconfig.read_text()
    assert list(rancher.tokens) == [manager.token_name()]


def test_a_loose_mode_is_corrected_with_no_new_token(manager):
    manager.create_cluster()
    manager.apply("kubeconfig_managed")
    manager.kubeconfig.chmod(0o644)
    assert manager.converge("kubeconfig_managed") == {
        f"mode of {manager.kubeconfig}": {"old": "0644", "new": "0600"}
    }
    assert (stat.S_IMODE(manager.kubeconfig.stat().st_mode), len(manager.writes())) == (0o600, 2)


@pytest.mark.parametrize("fault", ["lost_answers", "kubeconfig_unavailable", "forbidden_after_create"])
def test_a_second_try_leaves_one_token(manager, rancher, fault):
    manager.create_cluster()
    setattr(rancher.faults, fault, 1)
    assert manager.apply("kubeconfig_managed")
    assert (list(rancher.tokens), getattr(rancher.faults, fault)) == ([manager.token_name()], 0)


def test_a_kubeconfig_that_cannot_be_saved_leaves_no_token(manager, rancher):
    manager.create_cluster()
    manager.kubeconfig.parent.write_text("a file, where a folder is needed")
    assert "cannot be written" in manager.state("kubeconfig_managed").comment
    assert rancher.tokens == {}


@pytest.mark.parametrize("problem", ["no kubeconfig", "two clusters", "another Rancher", "the API key"])
def test_a_file_that_is_not_this_clusters_kubeconfig_is_not_overwritten(manager, rancher, problem):
    manager.create_cluster()
    manager.apply("kubeconfig_managed")
    content = yaml.safe_load(manager.kubeconfig.read_text())
    if problem == "no kubeconfig":
        content = {"notes": "mine"}
    elif problem == "two clusters":
        content["clusters"].append({"name": "home", "cluster": {"server": "https://home.example:6443"}})
    elif problem == "another Rancher":
        content["clusters"][0]["cluster"]["server"] = "https://other.example/k8s/clusters/c-x7k2p"
    else:
        content["users"][0]["user"]["token"] = "{access_key}:{secret_key}".format_map(rancher.settings)
    text = yaml.safe_dump(content)
    manager.kubeconfig.write_text(text)
    assert "so it was not changed" in manager.refusal("kubeconfig_managed")
    assert manager.kubeconfig.read_text() == text
