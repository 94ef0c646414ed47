"""Rancher clusters, as by ``rancher.provision``, and the deletion of those that are to be absent."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from saltext_estate.core.errors import EstateError
from saltext_estate.core.output.results import describe_change
from saltext_estate.core.runtime.salt_jobs import JobClient
from saltext_estate.estate.rows import ChangePath
from saltext_estate.rancher import pillar
from saltext_estate.rancher.config import Cluster
from saltext_estate.rancher.runner.provision import provision
from saltext_estate.rancher.runner.registration import ManagerClient

from .base import Driver

_VM = "VM "  # starts what provision reports of a node's VM


class Clusters(Driver):
    def _clusters(self, host: str) -> Mapping[str, Cluster]:
        return pillar.load(self.census.pillars[host], None).clusters

    @property
    def held(self) -> Collection[str]:
        clusters = [one for host in self.hosts for one in self._clusters(host).values()]
        return [node.minion or name for one in clusters for name, node in one.nodes.items()]

    def destroys(self, path: ChangePath, old: Any, new: Any) -> bool:
        return path == ("cluster",) and new is None

    def converge(self, approved: list[str]) -> None:
        for host in self.hosts:
            try:
                self._provision(host)
                self._delete(host)
            except EstateError as err:
                self.row(host).set_status("failed", str(err))

    def _provision(self, host: str) -> None:
        report = provision(self.opts, host, None, self.stage.settings.accept_keys, self.dry)
        shown = any(stage.system == "proxmox_vm" and host in stage.hosts for stage in self.beside)
        for name, result in report.results.items():
            changes = dict(result["changes"])
            if self.dry and (changes.get(f"{_VM}vm") or "minion key" in changes):
                changes["node"] = describe_change(None, "registered")
            if self.dry and shown:
                changes = {what: one for what, one in changes.items() if not what.startswith(_VM)}
            self.add(host, changes, name.removeprefix("cluster "))
            if result["status"] == "failed":
                self.row(host).set_status("failed", f"{name}: {result['comment']}")

    def _delete(self, host: str) -> None:
        ask = ManagerClient(JobClient(self.opts), host)
        for name in (name for name, one in self._clusters(host).items() if one.ensure == "absent"):
            answer = ask.run_handler("absent", 3600, cluster=name, test=self.dry)
            self.add(host, answer.get("changes", {}), name)
            if not answer["result"]:
                self.row(host).set_status("failed", f"cluster {name}: {answer['comment']}")


DRIVER = Clusters
