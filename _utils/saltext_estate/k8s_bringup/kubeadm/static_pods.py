"""Replaces the control plane's pods on a running cluster, one at a time."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml

from saltext_estate.core import hashing, redaction
from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import file_io
from saltext_estate.core.output.results import describe_change
from saltext_estate.core.plan import diff
from saltext_estate.core.plan.edits import Edits, text_of
from saltext_estate.core.waiting import Deadline, retry
from saltext_estate.k8s_bringup.cluster import control_plane, pod_status
from saltext_estate.k8s_bringup.host import images
from saltext_estate.k8s_bringup.host.context import Host

from . import kubeadm_cli, rollback
from .kubeadm_yaml import Documents
from .reset import COMPONENTS

# The kubelet copies it to the mirror pod, which tells the new pod from the one that it replaces.
_MARK = "saltext-estate/revision"
_CRASHES = 3  # of a new pod, after which the outage is not worth prolonging

Pod = dict[str, Any]


class _NotYet(EstateError):
    pass


def manifest_path(component: str) -> Path:
    return control_plane.MANIFESTS_DIR / f"{component}.yaml"


def _generate(host: Host, config: str, components: Collection[str]) -> dict[str, Pod]:
    found = {}
    for component in components:
        phase = ("etcd", "local") if component == "etcd" else ("control-plane", component[len("kube-") :])
        with kubeadm_cli.dry_run(host, *phase, config) as folder:
            found[component] = control_plane.read_yaml(next(folder.rglob(f"{component}.yaml")))
    return found


def _image(pod: Pod) -> str:
    return str(pod["spec"]["containers"][0]["image"])


def _fetch_images(host: Host, config: str, goal: Documents, wanted: list[str]) -> None:
    """Before the old pods stop, since an image that cannot be had would be an outage."""
    if lacking := images.missing_images(host, wanted):
        if goal["InitConfiguration"]["nodeRegistration"].get("imagePullPolicy") == "Never":
            raise EstateError(f"The runtime lacks {', '.join(lacking)}. The control plane was left as it is.")
        kubeadm_cli.run(host, "config", "images", "pull", config)


def converge(host: Host, edits: Edits, config: str, goal: Documents, components: Collection[str]) -> None:
    due = {
        component: pod
        for component, pod in _generate(host, config, components).items()
        if pod["spec"] != control_plane.read_static_pod(component).get("spec")
        or rollback.is_unfinished(host, manifest_path(component))
    }
    found = {
        one: diff.compare(_outline(control_plane.read_static_pod(one)), _outline(pod))
        for one, pod in due.items()
    }
    encryption = found.get(control_plane.API_SERVER, {}).get("flags.encryption-provider-config")
    if encryption and not encryption["new"] and not host.record.get("kubeadm"):
        raise EstateError(
            "Without --encryption-provider-config, this cluster could not read its secrets. Put the flag "
            "and its volume in k8s_bringup:kubeadm_config."
        )
    if due and not edits.test:
        _fetch_images(host, config, goal, [_image(pod) for pod in due.values()])
    for component, pod in due.items():
        if not edits.test:
            _replace(host, component, pod)
        shown = redaction.Redactor().mask_changes(found[component])
        edits.changes[component] = shown or describe_change("running", "restarted")


def _outline(pod: Pod) -> dict[str, Any]:
    """What an operator must see of a pod. Its variables may hold secrets."""
    if not pod:
        return {}
    container = pod["spec"]["containers"][0]
    named = ("image", "command", "args", "volumeMounts", "env")
    return {
        "container": {key: value for key, value in container.items() if key not in named},
        "pod": {key: value for key, value in pod["spec"].items() if key not in ("containers", "volumes")},
        "volumes": {
            volume["name"]: get_nested(volume, "hostPath", "path")
            for volume in pod["spec"].get("volumes", ())
        },
        "sidecars": " ".join(sidecar["name"] for sidecar in pod["spec"]["containers"][1:]),
        "image": _image(pod),
        "flags": control_plane.pod_flags(pod),
        "mounts": {one["name"]: one["mountPath"] for one in container.get("volumeMounts", ())},
        "variables": " ".join(sorted(one["name"] for one in container.get("env", ()))),
    }


def _write(component: str, pod: Pod) -> None:
    """Write a manifest under a new mark. The former mark is a part of the digest, so the two differ."""
    revision = hashing.sha256_of_json(pod)[:16]
    pod["metadata"].setdefault("annotations", {})[_MARK] = revision
    file_io.write_atomic(manifest_path(component), yaml.safe_dump(pod).encode())


def _replace(host: Host, component: str, pod: Pod) -> None:
    def swap() -> None:
        before = _logs(component)
        _write(component, pod)
        _wait(host, component, before)

    rollback.change_or_restore(host, [manifest_path(component)], swap, lambda: _wait(host, component, None))


def _present() -> list[str]:
    """Return the control plane's components, the scheduler first."""
    return [component for component in reversed(COMPONENTS) if control_plane.read_static_pod(component)]


def renew_canary() -> None:
    """Mark the scheduler's manifest as new. Of the control plane's pods, it is missed the least."""
    canary = _present()[0]
    _write(canary, control_plane.read_static_pod(canary))


def wait_for_canary(host: Host, pickup: Deadline) -> None:
    """Wait for the kubelet to take up that manifest, and then for the whole control plane to be Ready."""
    try:
        _wait(host, _present()[0], None, pickup, until_ready=False)
    except EstateError as err:
        raise EstateError(
            f"The kubelet does not run the manifests in {control_plane.MANIFESTS_DIR}. {err}"
        ) from None
    for component in _present():
        _wait(host, component, None)


def _logs(component: str) -> set[Path]:
    """The kubelet keeps a folder for each pod, with ``N.log`` for the container's Nth restart."""
    return set(Path("/var/log/pods").glob(f"kube-system_{component}-*/{component}"))


def _stop_if_crashing(component: str, before: set[Path]) -> None:
    """Without an API server, its own log is all that tells."""
    for folder in _logs(component) - before:
        for log in folder.glob("*.log"):
            if log.stem.isdigit() and int(log.stem) >= _CRASHES - 1 and (lines := text_of(log).splitlines()):
                said = lines[-1].split(" ", 3)[-1][:500]
                if said.startswith("Error: ") or '"command failed"' in said:
                    raise EstateError(
                        f"{component} does not start with the new settings: {redaction.Redactor().mask_text(said)}"
                    )


def _wait(
    host: Host,
    component: str,
    logs_before: set[Path] | None,
    deadline: Deadline | None = None,
    until_ready: bool = True,
) -> None:
    revision = control_plane.read_static_pod(component)["metadata"].get("annotations", {}).get(_MARK)
    path = f"/api/v1/namespaces/kube-system/pods/{component}-{control_plane.declared_identity(host)['node_name']}"
    deadline = deadline or Deadline(host.config.timeouts.control_plane)

    def ready() -> None:
        if logs_before is not None:
            _stop_if_crashing(component, logs_before)
        try:
            pod = api.get(path)
            api.request("GET", "/readyz")
        except EstateError as err:
            raise _NotYet(str(err)) from None
        if not pod or pod["metadata"].get("annotations", {}).get(_MARK) != revision:
            raise _NotYet("The kubelet has not replaced the pod.")
        reason = pod_status.not_ready_reason(pod)
        if reason and until_ready:
            raise _NotYet(reason)

    with host.connect_api() as api:
        try:
            retry(ready, _NotYet, deadline, longest_pause=0.5)
        except _NotYet as err:
            raise EstateError(f"{component} is not Ready after {deadline.seconds:g} s: {err}") from None
