"""Open the files that the Rancher and Proxmox code stores."""

from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from saltext_estate.core.plan.changes import to_salt_changes
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.proxmox_vm.client import Machine
from saltext_estate.proxmox_vm.cluster import Cluster
from saltext_estate.proxmox_vm.config import ProxmoxConfig
from saltext_estate.rancher import kubeconfig
from saltext_estate.rancher.join import agent

PASSWORD = "correct horse"


def read_proxmox_vm_record(folder: Path):
    settings = {"url": "https://pve.example.com:8006", "token_id": "salt@pve!estate", "token_secret": "a"}
    cluster = Cluster(ProxmoxConfig.model_validate(settings), {"cachedir": str(folder)}, None)

    def describe(name):
        record = cluster.record(name)
        content = record.read()
        return {
            "vmid": content["vmid"],
            "clone_is_unfinished": bool(content.get("cloning")),
            "clone_task": content.get("task"),
            "password_matches": record.has_password(content["vmid"], PASSWORD),
        }

    return {
        "web-1": describe("web-1"),
        "web-2": describe("web-2"),
        "another_password_matches": cluster.record("web-2").has_password(102, "battery staple"),
        "password_matches_another_vmid": cluster.record("web-2").has_password(103, PASSWORD),
    }


def read_proxmox_vm_mark(folder: Path):
    config = {"description": (folder / "notes.txt").read_text()}
    return {
        "vm_101": Machine(101, "pve1", config, []).mark,
        "a_copy_with_another_id": Machine(102, "pve1", config, []).mark,
    }


def read_rancher_join(folder: Path):
    def describe(minion_id, cache_name):
        facts = agent.NodeHost({"id": minion_id, "cachedir": folder / cache_name}).read_facts("rke2")
        return {"cluster": facts["cluster"], "is_unfinished": facts["is_unfinished"]}

    return {
        "node-1": describe("node-1", "node-1"),
        "node-2": describe("node-2", "node-2"),
        "a_clone_of_node-2": describe("node-3", "node-2"),
    }


def read_rancher_kubeconfig_renewal(folder: Path):
    """Return the tokens that the next run would revoke. The renewal began at 12:00."""
    tokens = [
        {"id": "kubeconfig-u-old", "created": "2026-01-01T00:00:00Z"},
        {"id": "kubeconfig-u-other", "created": "2026-03-01T11:59:00Z"},
        {"id": "kubeconfig-u-new", "created": "2026-03-01T12:00:01Z"},
        {"id": "kubeconfig-u-later", "created": "2026-03-01T13:00:00Z"},
    ]
    client = SimpleNamespace(cache_folder=folder / "estate/rancher", iter_collection=lambda path: tokens)
    kubeconfig_file = kubeconfig.KubeconfigFile(client, "workers", Path("/srv/kube/workers.yaml"))

    def revoked(token_in_file):
        recorder = Recorder("rancher", "workers", dry_run=True)
        summary = kubeconfig.KubeconfigSummary("rancher.example.org", "c-m-x7k2p9qd", token_in_file)
        with mock.patch.object(kubeconfig_file, "read", return_value=summary):
            kubeconfig_file.revoke_leftover_token(recorder)
        return list(to_salt_changes(recorder.changes))

    return {
        "killed_before_saving": revoked("kubeconfig-u-old"),
        "killed_after_saving": revoked("kubeconfig-u-new"),
    }
