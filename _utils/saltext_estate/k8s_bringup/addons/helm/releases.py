"""
Deploy the Helm releases that pillar declares.

``helm upgrade`` makes a new revision even if nothing changed, so this module compares first.
"""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from saltext_estate.core.config.file_sources import SALT_PREFIX
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import commands
from saltext_estate.core.net import kube
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.plan.edits import Edits
from saltext_estate.k8s_bringup.addons import manifests
from saltext_estate.k8s_bringup.cluster import control_plane, pod_status
from saltext_estate.k8s_bringup.config import Release
from saltext_estate.k8s_bringup.host.context import Host

from . import helm_cli, history, repositories
from .release_objects import ReleaseObjects
from .values import Values

log = logging.getLogger(__name__)

# Parts of Helm's error messages.
_UNKNOWN_KIND_MESSAGE = "ensure CRDs are installed first"
_TEMPLATE_FAILED_MESSAGE = "execution error at"  # from a template's fail or required


def is_file_chart(chart: str) -> bool:
    """Return whether a chart is a path on the host or on Salt's file server."""
    return chart.startswith(("/", SALT_PREFIX))


def converge(host: Host, edits: Edits) -> None:
    """Add the declared repositories, then deploy each release that differs from pillar, in order."""
    repositories.ensure(host, edits, host.config.helm.repositories)
    declared = host.config.helm.releases
    if edits.test and control_plane.will_be_created(host):
        for name, release in declared.items():
            edits.changes[f"release {release.namespace}/{name}"] = _describe_install(release)
    elif declared:
        host.wait_for_orphaned_program(helm_cli.max_run_seconds(host))
        with host.connect_api() as api:
            for name, release in declared.items():
                _ReleaseDeployer(host, api, edits, name, release).converge()


def _describe_install(release: Release) -> dict[str, Any]:
    return describe_change(None, " ".join(filter(None, (release.chart, release.version))))


class _ReleaseDeployer:
    """
    Compare one release with pillar, and deploy it if it differs.

    Errors in this class can quote the release's values, so they are never logged. ``converge`` masks them.
    """

    def __init__(self, host: Host, api: kube.KubeClient, edits: Edits, name: str, declared: Release) -> None:
        self._host = host
        self._name = name
        self._declared = declared
        self._qualified_name = f"{declared.namespace}/{name}"
        self._api = api
        self._edits = edits
        self._pending_action = f"release {self._qualified_name}"  # stored in the node's record
        self._values = Values(declared, host.resolve_sdb)
        self._objects = ReleaseObjects(api, declared.namespace, name)
        self._declared_chart = {
            "chart": declared.chart,
            "digest": host.sources.digest(declared.chart) if is_file_chart(declared.chart) else None,
        }
        self._recorded_chart = host.record.get("charts", {}).get(self._qualified_name, {})
        self._revisions = self._read_revisions()  # as they were before this run

    def _read_revisions(self) -> list[history.Revision]:
        return self._host.retry_transient(
            lambda: history.read_revisions(self._api, self._declared.namespace, self._name)
        )

    def converge(self) -> None:
        """Deploy the release if it differs from pillar, and report the changes."""
        if self._revisions:
            changes = self._differences(self._revisions[-1])
        else:
            changes = _describe_install(self._declared)
        if not changes:
            log.debug("Release %s matches pillar", self._qualified_name)
            if not self._edits.test:
                self._record_deployed(self._revisions[-1])
            return
        log.debug(
            "Release %s needs a new revision: %s",
            self._qualified_name,
            list(changes) if self._revisions else "not installed",
        )
        try:
            self._deploy(changes)
        except EstateError as error:
            message = self._values.scrub(str(error))
            # The cause is dropped because it quotes the values unmasked.
            raise EstateError(f"Release {self._qualified_name}: {message}") from None
        self._edits.changes.setdefault(f"release {self._qualified_name}", {}).update(changes)

    def _differences(self, latest: history.Revision) -> dict[str, Any]:
        """Compare the latest revision's status, chart, version, values and objects with pillar."""
        changes = {}
        if latest.status != "deployed":
            changes["status"] = describe_change(latest.status, "deployed")
        elif self._host.record.is_pending(self._pending_action):
            changes["status"] = describe_change("not seen to end", "deployed")
        replaced_chart = self._replaced_chart(latest)
        recorded_digest = self._recorded_chart.get("digest")
        if replaced_chart:
            changes["chart"] = describe_change(replaced_chart, self._declared.chart)
        elif recorded_digest != self._declared_chart["digest"]:
            changes["chart digest"] = describe_change(recorded_digest, self._declared_chart["digest"])
        version = self._declared.version
        if not version and is_file_chart(self._declared.chart):
            version = self._recorded_chart.get("version")
        if version and version.removeprefix("v") != latest.chart["version"].removeprefix("v"):
            changes["version"] = describe_change(latest.chart["version"], version)
        old_sdb_paths = self._host.workload_record.get("sdb_paths", {}).get(self._qualified_name)
        value_changes = self._values.differences(latest.release.get("config") or {}, old_sdb_paths)
        if value_changes:
            changes["values"] = value_changes
        if latest.status == "deployed":
            drift = self._host.retry_transient(lambda: self._objects.find_drift(latest.objects))
            for object_name, state in drift.items():
                changes[object_name] = describe_change(state, "restored")
        return changes

    def _deploy(self, changes: dict[str, Any]) -> None:
        """Check the new revision, add the objects that it creates or deletes to ``changes``, and make it."""
        latest = self._revisions[-1] if self._revisions else None
        if latest and latest.is_pending and not self._host.record.is_pending(self._pending_action):
            raise EstateError(
                f"it is {latest.status}, from a Helm command that k8s_bringup did not start. "
                "Wait for that command to end, or run helm rollback."
            )
        chart = self._declared.chart
        repository = None if is_file_chart(chart) or "://" in chart else chart.partition("/")[0]
        if self._edits.test and self._is_future_starlingx_repository(repository):
            log.debug("Not checking release %s: %s is not served yet", self._qualified_name, repository)
            return
        with repositories.refreshed_index(self._host, repository, self._edits.test) as env:
            preview = self._preview(env)
        if preview:
            self._host.retry_transient(lambda: self._check_with_server(preview))
            changes.update(self._host.retry_transient(lambda: self._object_changes(preview)))
        if not self._edits.test:
            self._make_revision()

    def _is_future_starlingx_repository(self, repository: str | None) -> bool:
        """Return whether the repository is one that an earlier step of the real run will add."""
        if not (self._host.config.is_starlingx and repository):
            return False
        available = {*self._host.config.helm.repositories, *repositories.read_configured(self._host)}
        return repository not in available

    def _run_helm(self, is_install: bool, *options: str, env: Mapping[str, str] | None = None) -> str:
        """Run ``helm install`` or ``helm upgrade``, with the values on its standard input."""
        command = (
            ("install", "--replace", "--create-namespace") if is_install else ("upgrade", "--reset-values")
        )
        arguments = (*command, *options, f"--namespace={self._declared.namespace}", "--values=-", self._name)
        return helm_cli.run(
            self._host, *arguments, *self._chart_arguments(), stdin=self._values.json, env=env
        )

    @property
    def _is_install(self) -> bool:
        """Return whether no revision has worked yet, so that the chart's install hooks are still to run."""
        statuses = [revision.status for revision in self._revisions]
        if statuses[-1:] in ([], ["uninstalled"]):
            return True
        if {"deployed", "superseded"} & set(statuses):
            return False
        # A second install by Helm 3 keeps the fields that only the failed one set. So it installs again
        # only for the sake of install hooks, and otherwise upgrades.
        latest = self._revisions[-1].release
        events = {event for hook in latest.get("hooks") or () for event in hook.get("events", ())}
        return latest.get("apply_method") == "ssa" or bool(events & {"pre-install", "post-install"})

    def _preview(self, env: Mapping[str, str]) -> dict[str, Any] | None:
        """Return the release as Helm renders it, or None if it needs objects that do not exist yet."""
        is_install = self._is_install or self._revisions[-1].is_pending  # upgrade refuses a pending revision
        try:
            return dict(json.loads(self._run_helm(is_install, "--dry-run=server", "--output=json", env=env)))
        except EstateError as error:
            lacks_kind = _UNKNOWN_KIND_MESSAGE in str(error)
            if lacks_kind and is_install and self._chart_has_crds(env):
                log.debug("Not checking release %s: it installs its own CRDs", self._qualified_name)
                return None
            may_need_earlier_changes = lacks_kind or _TEMPLATE_FAILED_MESSAGE in str(error)
            if may_need_earlier_changes and self._edits.test and self._follows_other_changes():
                self._edits.warnings.append(
                    f"Release {self._qualified_name} cannot be checked until the changes before it are made."
                )
                return None
            raise

    def _chart_has_crds(self, env: Mapping[str, str]) -> bool:
        return bool(helm_cli.run(self._host, "show", "crds", *self._chart_arguments(), env=env).strip())

    def _follows_other_changes(self) -> bool:
        """Return whether the real run will first create objects that this dry run has not created."""
        if any(name.startswith("release ") for name in self._edits.changes):
            return True
        return bool(self._host.retry_transient(lambda: manifests.find_missing(self._host, self._api)))

    def _check_with_server(self, preview: dict[str, Any]) -> None:
        """Raise if the API server would refuse an object of the rendered release."""
        events = {event for hook in preview.get("hooks", ()) for event in hook.get("events", ())}
        if not self._edits.test and ("pre-install" if self._is_install else "pre-upgrade") in events:
            # The hook may make the change possible, for example by deleting an immutable object.
            log.debug("Not checking release %s: a hook runs first", self._qualified_name)
            return
        deployed = [
            item for revision in self._revisions if revision.status == "deployed" for item in revision.objects
        ]
        self._objects.check(history.parse_objects(preview), deployed, preview.get("apply_method") == "ssa")

    def _object_changes(self, preview: dict[str, Any]) -> dict[str, Any]:
        """Return the objects that the rendered release creates or deletes. A first install lists none."""
        if not self._revisions:
            return {}
        new_objects = history.parse_objects(preview)
        active_revisions = [
            revision for revision in self._revisions if revision.status not in ("superseded", "uninstalled")
        ]
        old_objects = [item for revision in active_revisions for item in revision.objects]
        old_names = set(map(kube.display_name, old_objects))
        created = self._objects.find_absent(
            item for item in new_objects if kube.display_name(item) not in old_names
        )
        deleted = self._objects.find_obsolete(old_objects, new_objects)
        return {
            **{kube.display_name(item): describe_change(None, "created") for item in created},
            **{kube.display_name(item): describe_change("present", None) for item in deleted},
        }

    def _make_revision(self) -> None:
        """Install or upgrade the release, wait for it, and check that no manual edit is left."""
        host = self._host
        options = ["--wait", f"--timeout={host.config.timeouts.helm:.0f}s"]
        if self._revisions:
            latest = self._revisions[-1]
            if latest.is_pending:
                log.debug("Marking killed revision %s of %s as failed", latest.number, self._qualified_name)
                host.retry_transient(lambda: latest.mark_failed(self._api))
            if latest.release.get("apply_method") == "ssa":  # Helm 4 would stop at a field edited by hand
                options.append("--force-conflicts")
        old_sdb_paths = host.workload_record.get("sdb_paths", {}).get(self._qualified_name, [])
        self._record_sdb_paths([*old_sdb_paths, *self._values.sdb_paths])
        host.record.set_pending(self._pending_action)
        try:
            self._run_helm(self._is_install, *options)
        except EstateError as error:
            with suppress(EstateError):  # if Helm had to be killed, its revision is still pending
                revisions = self._clean_up()
                is_pending = any(revision.is_pending for revision in revisions[-1:])
                host.record.set_pending(self._pending_action, is_pending)
            raise EstateError("\n".join([str(error), *self._describe_unready_pods()])) from error
        deployed = self._clean_up()[-1]
        self._record_deployed(deployed)
        host.record.set_pending(self._pending_action, False)
        drift = host.retry_transient(lambda: self._objects.find_drift(deployed.objects))
        edited = [object_name for object_name, state in drift.items() if state == "edited"]
        if edited:
            raise EstateError(
                f"Helm did not revert the manual edits to {', '.join(edited)}. "
                "Undo them, or put them in values."
            )

    def _clean_up(self) -> list[history.Revision]:
        """Delete the objects that only failed revisions made, which Helm never does. Return the history."""
        revisions = self._read_revisions()
        in_use = [revision for revision in revisions if revision.status == "deployed"] + revisions[-1:]
        failed = [
            revision for revision in self._revisions if revision.is_pending or revision.status == "failed"
        ]
        failed_objects = [item for revision in failed for item in revision.objects]
        needed_objects = [item for revision in in_use for item in revision.objects]
        obsolete = self._host.retry_transient(
            lambda: self._objects.find_obsolete(failed_objects, needed_objects)
        )
        for item in obsolete:
            self._host.retry_transient(partial(self._objects.delete, item))
            # Reported at once, since the upgrade may have failed.
            changes = self._edits.changes.setdefault(f"release {self._qualified_name}", {})
            changes[kube.display_name(item)] = describe_change("present", None)
        if self._is_install:  # only helm upgrade trims the history
            for revision in revisions[: -history.KEPT_REVISIONS]:
                self._host.retry_transient(partial(self._api.delete, revision.path))
        return revisions

    def _record_deployed(self, deployed: history.Revision) -> None:
        applied = {**self._declared_chart, "version": deployed.chart["version"]}
        self._host.record.put(charts={**self._host.record.get("charts", {}), self._qualified_name: applied})
        self._record_sdb_paths(self._values.sdb_paths)

    def _record_sdb_paths(self, paths: list[str]) -> None:
        by_release = self._host.workload_record.get("sdb_paths", {})
        self._host.workload_record.put(sdb_paths={**by_release, self._qualified_name: sorted(set(paths))})

    def _replaced_chart(self, latest: history.Revision) -> str | None:
        """
        Return the deployed chart if pillar now names another, or else None.

        The node's record is asked first, because Helm stores only a chart's name and not its source.
        """
        chart = self._declared.chart
        if self._recorded_chart:
            return None if self._recorded_chart["chart"] == chart else str(self._recorded_chart["chart"])
        is_same = self._declared.is_archive or chart.endswith(f"/{latest.chart['name']}")
        return None if is_same else str(latest.chart["name"])

    def _chart_arguments(self) -> list[str]:
        """Return the arguments that select the chart. A change of values alone keeps the deployed version."""
        chart = self._declared.chart
        version = self._declared.version
        if is_file_chart(chart):
            return [str(self._host.sources.local_path(chart))]
        if self._revisions and not version and not self._replaced_chart(self._revisions[-1]):
            version = self._revisions[-1].chart["version"]
        return [*([f"--version={version}"] if version else []), chart]

    def _describe_unready_pods(self) -> list[str]:
        with suppress(EstateError):
            pods = self._api.list_objects(f"/api/v1/namespaces/{self._declared.namespace}/pods")
            return [f"pod {name}: {reason}" for name, reason in pod_status.not_ready_reasons(pods).items()]
        return []


def check_chart(host: Host, release: Release) -> None:
    """
    Raise InputError if a release's chart file or repository does not exist.

    A repository that pillar does not declare is accepted if root added it by hand.
    """
    chart = release.chart
    if is_file_chart(chart):
        host.sources.digest(chart)
        return
    name = chart.partition("/")[0]
    is_declared = "://" in chart or name in host.config.helm.repositories or host.config.is_starlingx
    if not is_declared and commands.find_program("helm") and name not in repositories.read_configured(host):
        raise InputError(f"{name} is not in helm:repositories. A path must be absolute.")
