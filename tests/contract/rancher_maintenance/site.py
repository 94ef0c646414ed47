"""A cluster of several nodes on VMs, without daemons. A VM's first boot makes a new host with a new key."""

import copy
import os
import shutil
from pathlib import Path
from unittest import mock

from estate_lab.rancher import node_host
from estate_lab.systems.rancher import STAGES
from saltext_estate.core.runtime import salt_jobs
from tests.contract.contract import actions_by_address, comments, listed
from tests.contract.test_rancher import new_public_key
from tests.support import eventually

SERVER = ["etcd", "controlplane"]
WORKER = ["worker"]


class Site:
    kills_at_every_write = False

    def __init__(self, estate, proxmox, rancher, monkeypatch):
        self.estate = estate
        self.proxmox = proxmox
        self.rancher = rancher
        self.plan_path = str(estate.folder / "plan.json")
        self.kubeconfig = estate.folder / "workers.yaml"
        self.nodes = {}
        self.vms = {}
        self.cluster = {"kubernetes_version": "v1.32.7+rke2r1", "kubeconfig": str(self.kubeconfig)}
        self.cluster["nodes"] = self.nodes
        self.timeouts = dict.fromkeys(("api", "minions", "join", "active", "drain"), 30)
        self.proxmox_pillar = proxmox.settings | {"defaults": {"template": "debian"}, "vms": self.vms}
        self.rancher_pillar = rancher.settings | {
            "clusters": {"workers": self.cluster},
            "timeouts": self.timeouts,
        }
        estate.pillar["master"] = {"estate": {"stages": STAGES}}
        self.manager = estate.add_minion(
            "infra", {"proxmox_vm": self.proxmox_pillar, "rancher": self.rancher_pillar}
        )
        self._pki = Path(estate.opts["pki_dir"])
        (self._pki / "minions_pre").mkdir(exist_ok=True)
        self._public_keys = {}
        proxmox.task_seconds = proxmox.name_delay_seconds = 0
        proxmox.on_start = self._boot
        proxmox.on_stop = lambda name: rancher.set_host_power(name, False)
        proxmox.read_guest_file = lambda name, path: self._public_keys.get(name)
        template = proxmox.vms[9000].config
        proxmox.add_vm(9001, "debian-next", **{key: template[key] for key in template if key != "name"})
        run_job = salt_jobs.JobClient.run

        def run_on_own_host(client, minions, *arguments, **keywords):
            replies = {}
            for minion in minions:
                with mock.patch.dict(os.environ, node_host.environment(estate.folder / "hosts" / minion)):
                    replies |= run_job([minion], *arguments, **keywords)
            return replies

        monkeypatch.setattr(salt_jobs.JobClient, "run", run_on_own_host)

    def _boot(self, name):
        if len(self.vm(name).boot_configs) == 1:
            for folder in ("etc", "var", "docker/containers"):
                shutil.rmtree(self.estate.folder / "hosts" / name / folder, ignore_errors=True)
            for record in (self.estate.folder / name).rglob("join.json"):
                record.unlink()
            self._public_keys[name] = new_public_key()
            state = "minions_denied" if name in self.key_ids() else "minions_pre"
            (self._pki / state).mkdir(exist_ok=True)
            (self._pki / state / name).write_text(self._public_keys[name])
        self.rancher.set_host_power(name, True)

    def add_host(self, name):
        """Prepare the minion that a VM of this name will run."""
        self.estate.add_minion(name, {})
        self.delete_key(name)

    def delete_key(self, name):
        (self._pki / "minions" / name).unlink()

    def add_node(self, name, roles):
        self.add_host(name)
        self.nodes[name] = list(roles)
        self.vms[name] = {}

    def drop_node(self, name):
        """Take a node out of pillar, and let its VM be deleted."""
        del self.nodes[name]
        self.vms[name] = {"ensure": "absent"}
        self.proxmox_pillar.setdefault("allow_delete", []).append(name)

    def set_power(self, name, is_on):
        """Have a node's host fail or recover, while Proxmox sees its VM running."""
        self.rancher.set_host_power(name, is_on)
        (self.estate.silent_minions.discard if is_on else self.estate.silent_minions.add)(name)
        state = "active" if is_on else "unavailable"
        eventually(
            lambda: any((node["nodeName"], node["state"]) == (name, state) for node in self.rancher.nodes)
        )

    def vm(self, name):
        (vm,) = self.proxmox.vms_named(name)
        return vm

    def key_ids(self):
        return {path.name for path in self._pki.glob("minions*/*")} - {"infra"}

    def names(self):
        """Return the nodes that Kubernetes has, and check that Proxmox and the master have just those."""
        names = set(self.rancher.kube_nodes("workers")) if "workers" in self.rancher.clusters else set()
        vm_names = {vm.name for vm in self.proxmox.vms.values() if "template" not in vm.config}
        assert (vm_names, self.key_ids()) == (names, names)
        return sorted(names)

    def cordoned(self):
        nodes = self.rancher.kube_nodes("workers")
        return sorted(name for name, node in nodes.items() if node["spec"].get("unschedulable"))

    def take_events(self, *kinds):
        """Return what Rancher has seen happen since the last call, as text."""
        events = [
            f"{what} {name}" for _, what, name in self.rancher.events if what in (*kinds, "lost quorum")
        ]
        self.rancher.events.clear()
        return events

    def write_count(self):
        requests = [*self.rancher.requests, *self.proxmox.requests]
        return sum(request.method != "GET" for request in requests)

    def plan(self, **arguments):
        before = self.write_count()
        plan = self.estate.run("estate.plan", save=self.plan_path, **arguments)
        assert self.write_count() == before
        return plan

    def apply(self):
        return self.estate.run("estate.apply", plan=self.plan_path)

    def converge(self):
        """Apply a saved plan, and return its actions. The apply must make just those, and leave none."""
        plan = self.plan()
        assert plan.status == "changes", comments(plan)
        applied = self.apply()
        assert applied.status == "ok", comments(applied)
        assert actions_by_address(applied) == actions_by_address(plan)
        replan = self.plan()
        assert replan.status == "ok", (comments(replan), listed(replan))
        return {address.split(":", 2)[2]: action for address, action in actions_by_address(plan).items()}

    def refusal(self):
        """Return why the plan fails."""
        plan = self.plan()
        assert plan.status == "failed", comments(plan)
        return "\n".join(comments(plan))

    def highstate(self):
        """Apply the manager's states, which must succeed, and return their warnings."""
        self.estate.run("estate.stages")  # this writes the pillar
        pillar = copy.deepcopy(self.estate.pillar["infra"])
        states = self.manager["state.sls"](["proxmox_vm", "rancher"], pillar=pillar)
        assert [state["comment"] for state in states.values() if not state["result"]] == []
        return "\n".join(warning for state in states.values() for warning in state.get("warnings", ()))

    def apply_with_kills(self, write_number):
        """
        Apply a plan, kill the apply after that many writes to a server, and apply the plan again.

        With ``kills_at_every_write``, each apply is killed after its first new write, until one ends.
        """
        assert self.plan().status == "changes"
        if self.kills_at_every_write:
            self._kill_at_every_write()
        else:
            assert self.estate.run_killed_after_request(write_number, "estate.apply", plan=self.plan_path)
        applied = self.apply()
        assert applied.status == "ok", comments(applied)
        replan = self.plan()
        assert replan.status == "ok", (comments(replan), listed(replan))

    def _kill_at_every_write(self):
        write_number = 1
        seen = []
        while self.estate.run_killed_after_request(write_number, "estate.apply", plan=self.plan_path):
            last_writes = [
                [(request.method, request.path) for request in server.requests if request.method != "GET"][-1]
                for server in (self.rancher, self.proxmox)
            ]
            write_number = write_number + 1 if last_writes in seen[-1:] else 1  # some writes are repeated
            seen.append(last_writes)
            assert len(seen) < 60
        assert seen
