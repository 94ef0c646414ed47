"""
Deploy the Helm releases that pillar declares.

``helm upgrade`` makes a new revision even if nothing changed, so this module compares first.
"""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

from saltext_estate.core.config.file_sources import SALT_PREFIX
from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.errors import EstateError, InputError, PlanExceededError
from saltext_estate.core.host import commands
from saltext_estate.core.net import kube
from saltext_estate.core.plan.changes import KNOWN_AFTER_APPLY, Action, Change, Diff, describe_change
from saltext_estate.core.plan.ownership import OwnershipRecord
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.k8s_bringup.addons import manifests, object_record
from saltext_estate.k8s_bringup.cluster import control_plane, pod_status
from saltext_estate.k8s_bringup.config import Release
from saltext_estate.k8s_bringup.host.context import Host

from . import helm_cli, history, release_record, repositories
from .release_objects import ReleaseObjects
from .values import Values

log = logging.getLogger(__name__)

# Parts of Helm's error messages.
_UNKNOWN_KIND_MESSAGE = "ensure CRDs are installed first"
_TEMPLATE_FAILED_MESSAGE = "execution error at"  # from a template's fail or required


def is_file_chart(chart: str) -> bool:
    """Return whether a chart is a path on the host or on Salt's file server."""
    return chart.startswith(("/", SALT_PREFIX))


def converge(host: Host, recorder: Recorder) -> None:
    """Add the declared repositories, then deploy each release that differs from pillar, in order."""
    record = host.open_ownership(recorder.dry_run)
    repositories.ensure(host, recorder, host.config.helm.repositories, record)
    declared = host.config.helm.releases
    if recorder.dry_run and control_plane.will_be_created(host):
        for name, release in declared.items():
            qualified_name = f"{release.namespace}/{name}"
            recorder.create(
                release_record.KIND,
                qualified_name,
                _describe_install(release),
                desired=_values_to_bind(
                    _identify_chart(host, release), Values(release, host.resolve_sdb), None
                ),
                path=[f"release {qualified_name}"],
            )
    elif declared:
        host.wait_for_orphaned_program(helm_cli.max_run_seconds(host))
        with host.connect_api() as api:
            for name, release in declared.items():
                _ReleaseDeployer(host, api, recorder, record, name, release).converge()


def _mask_chart(chart: str) -> str:
    return chart if is_file_chart(chart) else helm_cli.mask_urls(chart)


def format_chart(release: Release) -> str:
    """Return a release's chart and version for display, without the credentials in a URL."""
    return " ".join(filter(None, (_mask_chart(release.chart), release.version)))


def _describe_install(release: Release) -> dict[str, Diff]:
    return {"": describe_change(None, format_chart(release))}


def _identify_chart(host: Host, release: Release) -> dict[str, str | None]:
    digest = host.sources.digest(release.chart) if is_file_chart(release.chart) else None
    return {"chart": release.chart, "digest": digest}


def _values_to_bind(
    chart: Mapping[str, Any], values: Values, preview: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Return what a plan binds of a new revision. Only a preview tells which version Helm chooses."""
    version = get_nested(preview, "chart", "metadata", "version") or KNOWN_AFTER_APPLY
    return {"chart": chart, "version": version, "values": values.json}


class _ReleaseDeployer:
    """
    Compare one release with pillar, and deploy it if it differs.

    Errors in this class can quote the release's values, so they are never logged. ``converge`` masks them.
    """

    def __init__(
        self,
        host: Host,
        api: kube.KubeClient,
        recorder: Recorder,
        record: OwnershipRecord,
        name: str,
        declared: Release,
    ) -> None:
        self._host = host
        self._name = name
        self._declared = declared
        self._qualified_name = f"{declared.namespace}/{name}"
        self._api = api
        self._recorder = recorder
        self._record = record
        self._pending_action = f"release {self._qualified_name}"  # stored in the node's record
        self._path = (f"release {self._qualified_name}",)  # in the state's changes
        self._values = Values(declared, host.resolve_sdb)
        self._objects = ReleaseObjects(api, declared.namespace, name)
        self._declared_chart = _identify_chart(host, declared)
        self._recorded_chart = host.record.get("charts", {}).get(self._qualified_name, {})
        self._revisions = self._read_revisions()  # as they were before this run

    def _read_revisions(self) -> list[history.Revision]:
        return self._host.retry_transient(
            lambda: history.read_revisions(self._api, self._declared.namespace, self._name)
        )

    def converge(self) -> None:
        """Deploy the release if it differs from pillar, and record the changes."""
        release_record.track_existing(self._record, self._qualified_name, self._revisions)
        latest = self._revisions[-1] if self._revisions else None
        attributes = self._differences(latest) if latest else _describe_install(self._declared)
        value_changes = self._value_differences(latest) if latest else {}
        drift = self._find_drift(latest) if latest else {}
        if not (attributes or value_changes or drift):
            log.debug("Release %s matches pillar", self._qualified_name)
            if not self._recorder.dry_run:
                self._record_deployed(self._revisions[-1])
            return
        log.debug(
            "Release %s needs a new revision: %s",
            self._qualified_name,
            [*attributes, *value_changes, *drift] if latest else "not installed",
        )
        try:
            self._deploy(attributes, value_changes, drift)
        except PlanExceededError:
            raise
        except EstateError as error:
            message = helm_cli.mask_urls(self._values.scrub(str(error)))
            # The cause is dropped because it quotes the values unmasked.
            raise EstateError(f"Release {self._qualified_name}: {message}") from None

    def _differences(self, latest: history.Revision) -> dict[str, Diff]:
        """Compare the latest revision's status, chart and version with pillar."""
        changes = {}
        if latest.status != "deployed":
            changes["status"] = describe_change(latest.status, "deployed")
        elif self._host.record.is_pending(self._pending_action):
            changes["status"] = describe_change("not seen to end", "deployed")
        replaced_chart = self._replaced_chart(latest)
        recorded_digest = self._recorded_chart.get("digest")
        if replaced_chart:
            changes["chart"] = describe_change(_mask_chart(replaced_chart), _mask_chart(self._declared.chart))
        elif recorded_digest != self._declared_chart["digest"]:
            changes["chart digest"] = describe_change(recorded_digest, self._declared_chart["digest"])
        version = self._declared.version
        if not version and is_file_chart(self._declared.chart):
            version = self._recorded_chart.get("version")
        if version and version.removeprefix("v") != latest.chart["version"].removeprefix("v"):
            changes["version"] = describe_change(latest.chart["version"], version)
        return changes

    def _value_differences(self, latest: history.Revision) -> dict[str, Diff]:
        old_sdb_paths = self._host.workload_record.get("sdb_paths", {}).get(self._qualified_name)
        return self._values.differences(latest.release.get("config") or {}, old_sdb_paths)

    def _find_drift(self, latest: history.Revision) -> dict[str, Diff]:
        if latest.status != "deployed":
            return {}
        states = self._host.retry_transient(lambda: self._objects.find_drift(latest.objects))
        return {object_name: describe_change(state, "restored") for object_name, state in states.items()}

    def _deploy(
        self, attributes: Mapping[str, Diff], value_changes: Mapping[str, Diff], drift: Mapping[str, Diff]
    ) -> None:
        """Check the new revision, find the objects that it creates or deletes, and make it."""
        preview = self._check_revision()
        created: list[kube.KubeObject] = []
        deleted: list[kube.KubeObject] = []
        if self._revisions and preview:  # a first install lists no objects
            created, deleted = self._host.retry_transient(lambda: self._compare_objects(preview))
        elif self._revisions:
            self._recorder.defer(
                "The chart cannot be rendered yet.", release_record.KIND, f"{self._qualified_name}/"
            )
        creations = {kube.display_name(item): describe_change(None, "created") for item in created}
        describe = partial(
            self._recorder.describe,
            Action.UPDATE if self._revisions else Action.CREATE,
            release_record.KIND,
            self._qualified_name,
            desired=_values_to_bind(self._declared_chart, self._values, preview) | dict.fromkeys(drift, True),
            disruptive=bool(self._revisions),
        )
        changes = [describe({**attributes, **drift, **creations}, path=self._path)]
        if value_changes:
            changes.append(describe(value_changes, path=(*self._path, "values")))
        self._recorder.apply_all([*changes, *map(self._describe_deletion, deleted)], self._make_revision)

    def _describe_deletion(self, item: kube.KubeObject) -> Change:
        return self._recorder.describe(
            Action.DELETE,
            release_record.KIND,
            f"{self._qualified_name}/{kube.display_name(item)}",
            {"": describe_change("present", None)},
            identity=self._host.retry_transient(lambda: self._objects.read_uid(item)),
            path=(*self._path, kube.display_name(item)),
        )

    def _check_revision(self) -> dict[str, Any] | None:
        """Raise if the new revision cannot be made. Return it as Helm renders it, if it can be rendered."""
        latest = self._revisions[-1] if self._revisions else None
        if latest and latest.is_pending and not self._host.record.is_pending(self._pending_action):
            raise EstateError(
                f"it is {latest.status}, from a Helm command that k8s_bringup did not start. "
                "Wait for that command to end, or run helm rollback."
            )
        chart = self._declared.chart
        repository = None if is_file_chart(chart) or "://" in chart else chart.partition("/")[0]
        if self._recorder.dry_run and self._is_future_starlingx_repository(repository):
            log.debug("Not checking release %s: %s is not served yet", self._qualified_name, repository)
            return None
        with repositories.refreshed_index(self._host, repository, self._recorder.dry_run) as env:
            preview = self._preview(env)
        if preview:
            self._host.retry_transient(lambda: self._check_with_server(preview))
        return preview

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
            if may_need_earlier_changes and self._recorder.dry_run and self._follows_other_changes():
                self._recorder.warnings.append(
                    f"Release {self._qualified_name} cannot be checked until the changes before it are made."
                )
                return None
            raise

    def _chart_has_crds(self, env: Mapping[str, str]) -> bool:
        return bool(helm_cli.run(self._host, "show", "crds", *self._chart_arguments(), env=env).strip())

    def _follows_other_changes(self) -> bool:
        """Return whether the real run will first create objects that this dry run has not created."""
        if any(change.address.kind == release_record.KIND for change in self._recorder.changes):
            return True
        return bool(self._host.retry_transient(lambda: manifests.find_missing(self._host, self._api)))

    def _check_with_server(self, preview: dict[str, Any]) -> None:
        """Raise if the API server would refuse an object of the rendered release."""
        events = {event for hook in preview.get("hooks", ()) for event in hook.get("events", ())}
        if not self._recorder.dry_run and ("pre-install" if self._is_install else "pre-upgrade") in events:
            # The hook may make the change possible, for example by deleting an immutable object.
            log.debug("Not checking release %s: a hook runs first", self._qualified_name)
            return
        deployed = [
            item for revision in self._revisions if revision.status == "deployed" for item in revision.objects
        ]
        self._objects.check(history.parse_objects(preview), deployed, preview.get("apply_method") == "ssa")

    def _compare_objects(
        self, preview: dict[str, Any]
    ) -> tuple[list[kube.KubeObject], list[kube.KubeObject]]:
        """Return the objects that the rendered release creates, and those that it deletes."""
        new_objects = history.parse_objects(preview)
        active_revisions = [
            revision for revision in self._revisions if revision.status not in ("superseded", "uninstalled")
        ]
        old_objects = [item for revision in active_revisions for item in revision.objects]
        old_names = set(map(kube.display_name, old_objects))
        created = self._objects.find_absent(
            item for item in new_objects if kube.display_name(item) not in old_names
        )
        return created, self._objects.find_obsolete(old_objects, new_objects)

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
            with self._tracking_install() if self._is_install else nullcontext():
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

    @contextmanager
    def _tracking_install(self) -> Iterator[None]:
        """Record the release that the block installs, and its namespace if Helm has to create that."""
        content = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self._declared.namespace}}
        namespace = self._host.retry_transient(
            lambda: object_record.ObjectTracker(self._api, self._record, content, None)
        )
        if not namespace.live:
            namespace.track_creation()
        release_record.track_install(self._record, self._qualified_name, self._revisions)
        try:
            yield
        finally:
            with suppress(EstateError):  # it must not hide an error of the install
                release_record.track_existing(self._record, self._qualified_name, self._read_revisions())
                if not namespace.live:
                    namespace.track_uid()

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
        for item in obsolete:  # each is recorded at once, since the upgrade may have failed
            delete = partial(self._host.retry_transient, partial(self._objects.delete, item))
            self._recorder.apply(self._describe_deletion(item), delete)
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
