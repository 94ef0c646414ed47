"""Helm releases. ``helm upgrade`` makes a revision even of no change, so the comparing is ours."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from ...core import commands, diff, secrets
from ...core.edits import Edits
from ...core.errors import EstateError, InputError
from ...core.results import change
from ...core.sources import SALT
from .. import cluster, pods
from ..config import Release
from ..host import Host
from . import program, repositories

_SHORTEST_SECRET = 6  # masking every short value would leave no message


def is_file(chart: str) -> bool:
    return chart.startswith(("/", SALT))


def converge(host: Host, edits: Edits) -> None:
    repositories.ensure(host, edits, host.wanted.helm.repositories)
    to_come = edits.test and cluster.is_to_come(host)
    for name, release in host.wanted.helm.releases.items():
        one = _Release(host, name, release)
        running = None if to_come else one.running()
        if found := one.differences(running):
            if not edits.test:
                one.upgrade(running)
            edits.changes[f"release {one.key}"] = found
        elif running and not edits.test:
            one.remember(running)


class _Release:
    def __init__(self, host: Host, name: str, wanted: Release) -> None:
        self.host, self.name, self.wanted = host, name, wanted
        self.key = f"{wanted.namespace}/{name}"
        self._debt = f"release {self.key}"
        # As Helm will give them back.
        self._values = json.loads(json.dumps(secrets.resolved(wanted.values, host.resolve), default=str))
        self._chart = {
            "chart": wanted.chart,
            "digest": host.sources.digest(wanted.chart) if is_file(wanted.chart) else None,
        }
        self._last = host.record.get("charts", {}).get(self.key, {})

    def _get(self, what: str) -> Any:
        arguments = ("get", what, f"--namespace={self.wanted.namespace}", "--output=json", self.name)
        return json.loads(program.run(self.host, *arguments))

    def running(self) -> dict[str, Any] | None:
        try:
            return dict(self._get("metadata"))
        except EstateError as err:
            if "release: not found" in str(err):
                return None
            raise

    def differences(self, running: dict[str, Any] | None) -> dict[str, Any]:
        wanted, last = self.wanted, self._last
        if running is None:
            return change(None, " ".join(filter(None, (wanted.chart, wanted.version))))
        found = {}
        if running["status"] != "deployed" or self.host.record.owes(self._debt):
            old = "not seen to end" if running["status"] == "deployed" else running["status"]
            found["status"] = change(old, "deployed")
        if former := self._former_chart(running):
            found["chart"] = change(former, wanted.chart)
        elif last.get("digest") != self._chart["digest"]:
            found["chart digest"] = change(last.get("digest"), self._chart["digest"])
        version = wanted.version or (last.get("version") if is_file(wanted.chart) else None)
        if version and version.removeprefix("v") != running["version"].removeprefix("v"):
            found["version"] = change(running["version"], version)
        shown = wanted.show_changes and self._values == wanted.values  # never what came from sdb
        if values := diff.differences(self._get("values") or {}, self._values, mask=not shown):
            found["values"] = values
        return found

    def upgrade(self, running: dict[str, Any] | None) -> None:
        host, wanted = self.host, self.wanted
        if running and running["status"].startswith("pending"):
            self._drop_pending(running)
        arguments = [
            *("upgrade", "--install", "--create-namespace", "--reset-values", "--values=-", "--wait"),
            f"--namespace={wanted.namespace}",
            f"--timeout={host.wanted.timeouts.helm:.0f}s",
            *self._source(running),
        ]
        texts = [one for _, one in diff.leaves(self._values) if isinstance(one, str)]
        hide = [one for one in texts if len(one) >= _SHORTEST_SECRET]
        host.record.owe(self._debt)
        try:
            program.run(host, *arguments, stdin=json.dumps(self._values, ensure_ascii=False), hide=hide)
        except EstateError as err:
            with suppress(EstateError):  # a Helm that we had to kill leaves its revision pending
                host.record.owe(self._debt, (self.running() or {}).get("status", "").startswith("pending"))
            reasons = [secrets.scrub(line, hide) for line in self._unready()]
            raise EstateError("\n".join([f"Release {self.key}: {err}", *reasons])) from None
        self.remember(self._get("metadata"))
        host.record.owe(self._debt, False)

    def remember(self, running: dict[str, Any]) -> None:
        applied = {**self._chart, "version": running["version"]}
        self.host.record.put(charts={**self.host.record.get("charts", {}), self.key: applied})

    def _former_chart(self, running: dict[str, Any]) -> str | None:
        """Nothing, if it is the same. Helm itself remembers only the name."""
        if self._last:
            return None if self._last["chart"] == self.wanted.chart else str(self._last["chart"])
        is_same = self.wanted.is_archive or self.wanted.chart.endswith(f"/{running['chart']}")
        return None if is_same else str(running["chart"])

    def _source(self, running: dict[str, Any] | None) -> list[str]:
        """A change of values alone must not bring a newer chart."""
        chart, version = self.wanted.chart, self.wanted.version
        if is_file(chart):
            return [self.name, str(self.host.sources.path(chart))]
        if "://" not in chart:
            program.run(self.host, "repo", "update", "--", chart.partition("/")[0])
        if running and not version and not self._former_chart(running):
            version = running["version"]
        return [*([f"--version={version}"] if version else []), self.name, chart]

    def _drop_pending(self, running: dict[str, Any]) -> None:
        """Helm that was killed leaves a revision that blocks every later one."""
        if not self.host.record.owes(self._debt):
            raise EstateError(
                f"Release {self.key} is {running['status']}, and not by our doing. "
                "Let that end, or run helm rollback."
            )
        secret = f"sh.helm.release.v1.{self.name}.v{running['revision']}"
        with self.host.api() as api:
            self.host.patiently(
                lambda: api.delete(f"/api/v1/namespaces/{self.wanted.namespace}/secrets/{secret}")
            )

    def _unready(self) -> list[str]:
        with suppress(EstateError), self.host.api() as api:
            found = pods.not_ready(api.items(f"/api/v1/namespaces/{self.wanted.namespace}/pods"))
            return [f"pod {name}: {reason}" for name, reason in found.items()]
        return []


def check(host: Host, release: Release) -> None:
    """A repository that pillar does not declare may be one that root added by hand."""
    chart = release.chart
    if is_file(chart):
        host.sources.digest(chart)
        return
    name = chart.partition("/")[0]
    is_declared = "://" in chart or name in host.wanted.helm.repositories or host.wanted.starlingx
    if not is_declared and commands.find("helm") and name not in repositories.known(host):
        raise InputError(f"{name} is not in helm:repositories. A path must be absolute.")
