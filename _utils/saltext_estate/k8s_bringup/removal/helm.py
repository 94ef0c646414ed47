"""Uninstall the Helm releases, and remove the repositories, that have left pillar."""

from __future__ import annotations

from functools import partial

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.host import commands
from saltext_estate.core.net import kube
from saltext_estate.core.plan import removals
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.plan.ownership import Leftover, OwnershipRecord
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.k8s_bringup.addons import manifests, object_record
from saltext_estate.k8s_bringup.addons.helm import (
    helm_cli,
    history,
    release_objects,
    release_record,
    repositories,
)
from saltext_estate.k8s_bringup.host.context import Host

from . import dependents, rules


def remove_releases(host: Host, recorder: Recorder, record: OwnershipRecord, api: kube.KubeClient) -> None:
    """Uninstall each release that the pack installed and that pillar no longer declares, with consent."""
    declared = {
        (release_record.KIND, f"{release.namespace}/{name}"): ()
        for name, release in host.config.helm.releases.items()
    }
    for leftover in record.leftovers(declared, [release_record.KIND]):
        _remove_release(host, recorder, record, api, leftover)


def _remove_release(
    host: Host, recorder: Recorder, record: OwnershipRecord, api: kube.KubeClient, leftover: Leftover
) -> None:
    namespace, _, name = leftover.name.partition("/")
    revisions = host.retry_transient(lambda: history.read_revisions(api, namespace, name))
    if not release_record.is_installed(revisions) or release_record.is_namesake(leftover.entry, revisions):
        removals.plan_removal(recorder, record, leftover, None)
        return
    latest = revisions[-1]
    label = f"release {leftover.name}"
    removal = removals.plan_removal(
        recorder,
        record,
        leftover,
        {},
        needs_consent=host.retry_transient(lambda: _describe_obstacle(host, record, api, latest, label)),
        deleted={"": describe_change(f"{latest.chart['name']} {latest.chart['version']}", None)},
        identity=release_record.identify(revisions),
        path=[label],
    )
    if removal:
        options = ("--wait", f"--timeout={host.config.timeouts.helm:.0f}s", f"--namespace={namespace}")
        removal.apply(lambda: helm_cli.run(host, "uninstall", *options, name))


def _describe_obstacle(
    host: Host, record: OwnershipRecord, api: kube.KubeClient, revision: history.Revision, label: str
) -> str:
    """Return what must happen before a release may be uninstalled, or "" if nothing must."""
    unkept_items = [item for item in revision.objects if not release_objects.is_kept(item)]
    live_objects = [api.find(item, revision.namespace) for item in unkept_items]
    deleted_objects = [live for live in live_objects if live]
    declared_names = {object_record.name_of(api, *item) for item in manifests.load_objects(host)}
    moved_names = []
    for live in deleted_objects:
        name = object_record.name_of(api, live, None)
        owner = release_objects.owning_release(live)
        if name in declared_names or owner not in (None, f"{revision.namespace}/{revision.name}"):
            moved_names.append(name)
    if moved_names:
        return (
            f"Helm would also delete {format_names(moved_names)}, which a manifest or another release now "
            "declares. So this release is not uninstalled."
        )
    missing_consent = rules.describe_missing_consent(host, label)
    return missing_consent or dependents.describe_obstacle(host, record, api, deleted_objects)


def remove_repositories(host: Host, recorder: Recorder, record: OwnershipRecord) -> None:
    """Remove each repository that the pack added, once neither pillar nor a release in it names it."""
    helm = host.config.helm
    used_names = [
        *helm.repositories,
        *(release.chart.partition("/")[0] for release in helm.releases.values()),
    ]
    leftovers = record.leftovers({(repositories.KIND, name): () for name in used_names}, [repositories.KIND])
    configured = repositories.read_configured(host) if leftovers and commands.find_program("helm") else {}
    for leftover in leftovers:
        url = repositories.display_url(configured.get(leftover.name, {}))
        removal = removals.plan_removal(
            recorder,
            record,
            leftover,
            {} if url in leftover.entry.details["urls"] else None,
            deleted={"": describe_change(url, None)},
            identity=url,
            path=[f"repository {leftover.name}"],
        )
        if removal:
            removal.apply(partial(helm_cli.run, host, "repo", "remove", "--", leftover.name))
