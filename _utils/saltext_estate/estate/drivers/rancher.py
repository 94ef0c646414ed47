"""Rancher clusters, as by ``rancher.provision``, and the deletion of those that are to be absent."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from ...core.errors import EstateError
from ...core.jobs import Jobs
from ...core.results import change
from ...rancher import pillar
from ...rancher.config import Cluster
from ...rancher.provision import provision
from ...rancher.registering import Asker
from ..rows import Path
from .base import Driver

_VM = "VM "  # starts what provision reports of a node's VM


class Clusters(Driver):
    def _clusters(self, host: str) -> Mapping[str, Cluster]:
        return pillar.load(self.census.pillars[host], None).clusters

    @property
    def held(self) -> Collection[str]:
        clusters = [one for host in self.hosts for one in self._clusters(host).values()]
        return [node.minion or name for one in clusters for name, node in one.nodes.items()]

    def destroys(self, path: Path, old: Any, new: Any) -> bool:
        return path == ("cluster",) and new is None

    def converge(self, approved: list[str]) -> None:
        for host in self.hosts:
            try:
                self._provision(host)
                self._delete(host)
            except EstateError as err:
                self.row(host).hold("failed", str(err))

    def _provision(self, host: str) -> None:
        report = provision(self.opts, host, None, self.stage.settings.accept_keys, self.dry)
        shown = any(stage.system == "proxmox_vm" and host in stage.hosts for stage in self.beside)
        for name, result in report.results.items():
            changes = dict(result["changes"])
            if self.dry and (changes.get(f"{_VM}vm") or "minion key" in changes):
                changes["node"] = change(None, "registered")
            if self.dry and shown:
                changes = {what: one for what, one in changes.items() if not what.startswith(_VM)}
            self.add(host, changes, name.removeprefix("cluster "))
            if result["status"] == "failed":
                self.row(host).hold("failed", f"{name}: {result['comment']}")

    def _delete(self, host: str) -> None:
        ask = Asker(Jobs(self.opts), host)
        for name in (name for name, one in self._clusters(host).items() if one.ensure == "absent"):
            answer = ask.manager("absent", 3600, cluster=name, test=self.dry)
            self.add(host, answer.get("changes", {}), name)
            if not answer["result"]:
                self.row(host).hold("failed", f"cluster {name}: {answer['comment']}")


DRIVER = Clusters
