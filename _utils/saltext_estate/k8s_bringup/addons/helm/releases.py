"""Helm releases. ``helm upgrade`` makes a revision even of no change, so the comparing is ours."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from saltext_estate.core.config.file_sources import SALT_PREFIX
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import commands
from saltext_estate.core.net import kube
from saltext_estate.core.output.results import describe_change
from saltext_estate.core.plan.edits import Edits
from saltext_estate.k8s_bringup.addons import manifests
from saltext_estate.k8s_bringup.cluster import control_plane, pod_status
from saltext_estate.k8s_bringup.config import Release
from saltext_estate.k8s_bringup.host.context import Host

from . import helm_cli, history, repositories
from .release_objects import ReleaseObjects
from .values import Values

_UNKNOWN_KIND = "ensure CRDs are installed first"
_CHART_REFUSES = "execution error at"  # a template's fail or required


def is_file_chart(chart: str) -> bool:
    return chart.startswith(("/", SALT_PREFIX))


def converge(host: Host, edits: Edits) -> None:
    repositories.ensure(host, edits, host.config.helm.repositories)
    declared = host.config.helm.releases
    if edits.test and control_plane.will_be_created(host):
        for name, release in declared.items():
            edits.changes[f"release {release.namespace}/{name}"] = _installation(release)
    elif declared:
        host.wait_for_orphaned_program(helm_cli.max_run_seconds(host))
        with host.connect_api() as api:
            for name, release in declared.items():
                _Release(host, api, edits, name, release).converge()


def _installation(release: Release) -> dict[str, Any]:
    return describe_change(None, " ".join(filter(None, (release.chart, release.version))))


class _Release:
    def __init__(self, host: Host, api: kube.KubeClient, edits: Edits, name: str, wanted: Release) -> None:
        self.host = host
        self.name = name
        self.wanted = wanted
        self.key = f"{wanted.namespace}/{name}"
        self._api = api
        self._edits = edits
        self._debt = f"release {self.key}"
        self._values = Values(wanted, host.resolve_sdb)
        self._objects = ReleaseObjects(api, wanted.namespace, name)
        self._chart = {
            "chart": wanted.chart,
            "digest": host.sources.digest(wanted.chart) if is_file_chart(wanted.chart) else None,
        }
        self._last = host.record.get("charts", {}).get(self.key, {})
        self._revisions = self._history()

    def _history(self) -> list[history.Revision]:
        return self.host.retry_transient(
            lambda: history.read_revisions(self._api, self.wanted.namespace, self.name)
        )

    def converge(self) -> None:
        changes = self._differences(self._revisions[-1]) if self._revisions else _installation(self.wanted)
        if not changes:
            if not self._edits.test:
                self._remember(self._revisions[-1])
            return
        try:
            self._deploy(changes)
        except EstateError as err:
            raise EstateError(f"Release {self.key}: {self._values.scrub(str(err))}") from None
        self._edits.changes.setdefault(f"release {self.key}", {}).update(changes)

    def _differences(self, latest: history.Revision) -> dict[str, Any]:
        changes = {}
        if latest.status != "deployed":
            changes["status"] = describe_change(latest.status, "deployed")
        elif self.host.record.is_pending(self._debt):
            changes["status"] = describe_change("not seen to end", "deployed")
        former_chart = self._former_chart(latest)
        if former_chart:
            changes["chart"] = describe_change(former_chart, self.wanted.chart)
        elif self._last.get("digest") != self._chart["digest"]:
            changes["chart digest"] = describe_change(self._last.get("digest"), self._chart["digest"])
        version = self.wanted.version or (
            self._last.get("version") if is_file_chart(self.wanted.chart) else None
        )
        if version and version.removeprefix("v") != latest.chart["version"].removeprefix("v"):
            changes["version"] = describe_change(latest.chart["version"], version)
        old_sdb_paths = self.host.workload_record.get("sdb_paths", {}).get(self.key)
        values = self._values.differences(latest.release.get("config") or {}, old_sdb_paths)
        if values:
            changes["values"] = values
        if latest.status == "deployed":
            for label, state in self.host.retry_transient(
                lambda: self._objects.find_drift(latest.objects)
            ).items():
                changes[label] = describe_change(state, "restored")
        return changes

    def _deploy(self, changes: dict[str, Any]) -> None:
        """Check the new revision, add the objects that come and go to ``changes``, and make it."""
        latest = self._revisions[-1] if self._revisions else None
        if latest and latest.is_pending and not self.host.record.is_pending(self._debt):
            raise EstateError(
                f"it is {latest.status}, and not by our doing. Let that end, or run helm rollback."
            )
        chart = self.wanted.chart
        repository = None if is_file_chart(chart) or "://" in chart else chart.partition("/")[0]
        if self._edits.test and self._awaits_starlingx(repository):
            return
        with repositories.refreshed_index(self.host, repository, self._edits.test) as env:
            preview = self._preview(env)
        if preview:
            self.host.retry_transient(lambda: self._check(preview))
            changes.update(self.host.retry_transient(lambda: self._object_changes(preview)))
        if not self._edits.test:
            self._upgrade()

    def _awaits_starlingx(self, repository: str | None) -> bool:
        """Return whether the repository is one that an earlier step of the real run will add."""
        if not (self.host.config.starlingx and repository):
            return False
        return repository not in {
            *self.host.config.helm.repositories,
            *repositories.read_configured(self.host),
        }

    def _helm(self, is_install: bool, *options: str, env: Mapping[str, str] | None = None) -> str:
        command = (
            ("install", "--replace", "--create-namespace") if is_install else ("upgrade", "--reset-values")
        )
        arguments = (*command, *options, f"--namespace={self.wanted.namespace}", "--values=-", self.name)
        return helm_cli.run(self.host, *arguments, *self._source(), stdin=self._values.json, env=env)

    @property
    def _is_install(self) -> bool:
        """Return whether no revision has worked yet, so that the chart's install hooks are still to run."""
        statuses = [revision.status for revision in self._revisions]
        if statuses[-1:] in ([], ["uninstalled"]):
            return True
        if {"deployed", "superseded"} & set(statuses):
            return False
        # A second install by Helm 3 keeps the fields that only the failed one set, so it needs a reason.
        latest = self._revisions[-1].release
        events = {event for hook in latest.get("hooks") or () for event in hook.get("events", ())}
        return latest.get("apply_method") == "ssa" or bool(events & {"pre-install", "post-install"})

    def _preview(self, env: Mapping[str, str]) -> dict[str, Any] | None:
        """Return the release as Helm renders it, or None if that needs what is not in the cluster yet."""
        is_install = self._is_install or self._revisions[-1].is_pending  # upgrade refuses a pending one
        try:
            return dict(json.loads(self._helm(is_install, "--dry-run=server", "--output=json", env=env)))
        except EstateError as err:
            lacks_kind = _UNKNOWN_KIND in str(err)
            if (
                lacks_kind
                and is_install
                and helm_cli.run(self.host, "show", "crds", *self._source(), env=env).strip()
            ):
                return None
            if (
                (lacks_kind or _CHART_REFUSES in str(err))
                and self._edits.test
                and self._follows_other_changes()
            ):
                self._edits.warnings.append(
                    f"Release {self.key} cannot be checked before the changes ahead of it are made."
                )
                return None
            raise

    def _follows_other_changes(self) -> bool:
        """Return whether the real run will first make objects that this dry run has not made."""
        if any(name.startswith("release ") for name in self._edits.changes):
            return True
        return bool(self.host.retry_transient(lambda: manifests.find_missing(self.host, self._api)))

    def _check(self, preview: dict[str, Any]) -> None:
        events = {event for hook in preview.get("hooks", ()) for event in hook.get("events", ())}
        if not self._edits.test and ("pre-install" if self._is_install else "pre-upgrade") in events:
            return  # the hook may clear the way, as by deleting an object that cannot be changed
        deployed = [
            item for revision in self._revisions if revision.status == "deployed" for item in revision.objects
        ]
        self._objects.check(history.parse_objects(preview), deployed, preview.get("apply_method") == "ssa")

    def _object_changes(self, preview: dict[str, Any]) -> dict[str, Any]:
        if not self._revisions:
            return {}
        objects = history.parse_objects(preview)
        in_force = [
            revision for revision in self._revisions if revision.status not in ("superseded", "uninstalled")
        ]
        former = [item for revision in in_force for item in revision.objects]
        known = set(map(kube.display_name, former))
        created = self._objects.find_absent(item for item in objects if kube.display_name(item) not in known)
        deleted = self._objects.find_obsolete(former, objects)
        return {
            **{kube.display_name(item): describe_change(None, "created") for item in created},
            **{kube.display_name(item): describe_change("present", None) for item in deleted},
        }

    def _upgrade(self) -> None:
        host = self.host
        options = ["--wait", f"--timeout={host.config.timeouts.helm:.0f}s"]
        if self._revisions:
            latest = self._revisions[-1]
            if latest.is_pending:
                host.retry_transient(lambda: latest.mark_failed(self._api))
            if latest.release.get("apply_method") == "ssa":  # Helm 4 would stop at a field edited by hand
                options.append("--force-conflicts")
        former_sdb_paths = host.workload_record.get("sdb_paths", {}).get(self.key, [])
        self._put_sdb_paths([*former_sdb_paths, *self._values.sdb_paths])
        host.record.set_pending(self._debt)
        try:
            self._helm(self._is_install, *options)
        except EstateError as err:
            with suppress(EstateError):  # a Helm that we had to kill leaves its revision pending
                revisions = self._clean_up()
                host.record.set_pending(self._debt, any(revision.is_pending for revision in revisions[-1:]))
            raise EstateError("\n".join([str(err), *self._unready()])) from None
        deployed = self._clean_up()[-1]
        self._remember(deployed)
        host.record.set_pending(self._debt, False)
        drift = host.retry_transient(lambda: self._objects.find_drift(deployed.objects))
        edited = [label for label, state in drift.items() if state == "edited"]
        if edited:
            raise EstateError(
                f"Helm has left the edits to {', '.join(edited)}. Undo them, or put them in values."
            )

    def _clean_up(self) -> list[history.Revision]:
        """Delete what only failed revisions made, which Helm never does. Return the history."""
        revisions = self._history()
        in_use = [revision for revision in revisions if revision.status == "deployed"] + revisions[-1:]
        failed = [
            revision for revision in self._revisions if revision.is_pending or revision.status == "failed"
        ]
        former = [item for revision in failed for item in revision.objects]
        current = [item for revision in in_use for item in revision.objects]
        for item in self.host.retry_transient(lambda: self._objects.find_obsolete(former, current)):
            self.host.retry_transient(partial(self._objects.delete, item))
            # Reported at once, since the upgrade may have failed.
            self._edits.changes.setdefault(f"release {self.key}", {})[kube.display_name(item)] = (
                describe_change("present", None)
            )
        if self._is_install:  # only upgrade limits the history
            for revision in revisions[: -history.KEPT_REVISIONS]:
                self.host.retry_transient(partial(self._api.delete, revision.path))
        return revisions

    def _remember(self, deployed: history.Revision) -> None:
        applied = {**self._chart, "version": deployed.chart["version"]}
        self.host.record.put(charts={**self.host.record.get("charts", {}), self.key: applied})
        self._put_sdb_paths(self._values.sdb_paths)

    def _put_sdb_paths(self, paths: list[str]) -> None:
        by_release = self.host.workload_record.get("sdb_paths", {})
        self.host.workload_record.put(sdb_paths={**by_release, self.key: sorted(set(paths))})

    def _former_chart(self, latest: history.Revision) -> str | None:
        """Nothing, if it is the same. Helm itself remembers only the name."""
        if self._last:
            return None if self._last["chart"] == self.wanted.chart else str(self._last["chart"])
        is_same = self.wanted.is_archive or self.wanted.chart.endswith(f"/{latest.chart['name']}")
        return None if is_same else str(latest.chart["name"])

    def _source(self) -> list[str]:
        """A change of values alone must not bring a newer chart."""
        chart, version = self.wanted.chart, self.wanted.version
        if is_file_chart(chart):
            return [str(self.host.sources.local_path(chart))]
        if self._revisions and not version and not self._former_chart(self._revisions[-1]):
            version = self._revisions[-1].chart["version"]
        return [*([f"--version={version}"] if version else []), chart]

    def _unready(self) -> list[str]:
        with suppress(EstateError):
            unready = pod_status.not_ready_reasons(
                self._api.list_objects(f"/api/v1/namespaces/{self.wanted.namespace}/pods")
            )
            return [f"pod {name}: {reason}" for name, reason in unready.items()]
        return []


def check_chart(host: Host, release: Release) -> None:
    """A repository that pillar does not declare may be one that root added by hand."""
    chart = release.chart
    if is_file_chart(chart):
        host.sources.digest(chart)
        return
    name = chart.partition("/")[0]
    is_declared = "://" in chart or name in host.config.helm.repositories or host.config.starlingx
    if not is_declared and commands.find_program("helm") and name not in repositories.read_configured(host):
        raise InputError(f"{name} is not in helm:repositories. A path must be absolute.")
