"""The step ``leftovers_removed``, which follows the steps that apply pillar."""

from __future__ import annotations

from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.k8s_bringup.cluster import control_plane
from saltext_estate.k8s_bringup.host.context import Host

from . import helm, host_settings, objects


def converge(host: Host, recorder: Recorder) -> str | None:
    """Undo what has left pillar, in the reverse order of the steps, or say that it stays."""
    record = host.open_ownership(recorder.dry_run)
    if not host.is_worker:
        if not control_plane.will_be_created(host):
            with host.connect_api() as api:
                remover = objects.ObjectRemover(host, recorder, record, api)
                remover.remove_custom()  # while a release's operator is still there to finalize them
                helm.remove_releases(host, recorder, record, api)
                remover.remove_built_in()
        helm.remove_repositories(host, recorder, record)
    host_settings.remove(host, recorder, record)
    return "What has left pillar stays." if recorder.warnings and not recorder.changes else None
