"""Replace the control plane's static pods on a running cluster, one at a time."""

from __future__ import annotations

import logging
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from saltext_estate.core import hashing, redaction
from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.errors import DeadlineError, EstateError, TransientError
from saltext_estate.core.host import file_io
from saltext_estate.core.plan import diff
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.plan.file_changes import read_or_empty
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.k8s_bringup.cluster import control_plane, pod_status
from saltext_estate.k8s_bringup.host import images
from saltext_estate.k8s_bringup.host.context import Host

from . import kubeadm_cli, rollback
from .kubeadm_yaml import Documents
from .reset import STATIC_PODS

log = logging.getLogger(__name__)

KIND = "pod"

# The kubelet copies it to the mirror pod, where it tells the new pod from the one that it replaces.
_REVISION_ANNOTATION = "saltext-estate/revision"
_MAX_CRASHES = 3  # of a new pod; waiting for more would only prolong the outage

Pod = dict[str, Any]


def manifest_path(component: str) -> Path:
    """Return the path of a component's static pod manifest."""
    return control_plane.MANIFESTS_DIR / f"{component}.yaml"


def _generate_pods(host: Host, config_option: str, components: Collection[str]) -> dict[str, Pod]:
    """Return the pod that kubeadm would write for each component."""
    pods = {}
    for component in components:
        phase = (
            ("etcd", "local") if component == "etcd" else ("control-plane", component.removeprefix("kube-"))
        )
        with kubeadm_cli.dry_run(host, *phase, config_option) as folder:
            pods[component] = control_plane.read_yaml(next(folder.rglob(f"{component}.yaml")))
    return pods


def find_new_etcd_minor(host: Host, config_option: str) -> str | None:
    """Return the image tag that these settings give etcd, if that is of another minor version."""
    running_pod = control_plane.read_static_pod("etcd")
    new_tag = control_plane.image_tag(_generate_pods(host, config_option, ["etcd"])["etcd"])
    old_minor = kubeadm_cli.major_minor(control_plane.image_tag(running_pod)) if running_pod else ()
    new_minor = kubeadm_cli.major_minor(new_tag)
    return new_tag if len(old_minor) == len(new_minor) == 2 and old_minor != new_minor else None


def _image(pod: Pod) -> str:
    return str(pod["spec"]["containers"][0]["image"])


def _pull_missing_images(
    host: Host, config_option: str, documents: Documents, image_names: list[str]
) -> None:
    """Pull the images before the old pods stop, since an unavailable image would cause an outage."""
    missing = images.missing_images(host, image_names)
    if not missing:
        return
    if documents["InitConfiguration"]["nodeRegistration"].get("imagePullPolicy") == "Never":
        raise EstateError(f"The runtime lacks {', '.join(missing)}. The control plane was left as it is.")
    kubeadm_cli.run(host, "config", "images", "pull", config_option)


def converge(
    host: Host, recorder: Recorder, config_option: str, documents: Documents, components: Collection[str]
) -> None:
    """Replace the pod of each of these components whose manifest differs, or was left half changed."""
    new_pods = {
        component: pod
        for component, pod in _generate_pods(host, config_option, components).items()
        if pod["spec"] != control_plane.read_static_pod(component).get("spec")
        or rollback.is_unfinished(host, manifest_path(component))
    }
    log.debug("Compared the static pods %s; to replace: %s", list(components), list(new_pods))
    changes = {
        component: diff.compare(_summarize(control_plane.read_static_pod(component)), _summarize(pod))
        for component, pod in new_pods.items()
    }
    encryption = changes.get(control_plane.API_SERVER, {}).get("flags.encryption-provider-config")
    if encryption and not encryption["new"] and not host.record.get("kubeadm"):  # an adoption would drop it
        raise EstateError(
            "Without --encryption-provider-config, this cluster could not read its secrets. Put the flag "
            "and its volume in k8s_bringup:kubeadm_config."
        )
    if new_pods and not recorder.dry_run:
        _pull_missing_images(host, config_option, documents, [_image(pod) for pod in new_pods.values()])
    for component, pod in new_pods.items():
        masked = redaction.Redactor().mask_changes(changes[component])
        recorder.update(
            KIND,
            component,
            masked or {"": describe_change("running", "restarted")},
            partial(_replace_pod, host, component, pod),
            desired={"spec": pod["spec"]},
            path=[component],
            disruptive=True,
        )


def _summarize(pod: Pod) -> dict[str, Any]:
    """Return a pod in the form that changes show. Variables are only named, since they may hold secrets."""
    if not pod:
        return {}
    container = pod["spec"]["containers"][0]
    shown_separately = ("image", "command", "args", "volumeMounts", "env")
    return {
        "container": {key: value for key, value in container.items() if key not in shown_separately},
        "pod": {key: value for key, value in pod["spec"].items() if key not in ("containers", "volumes")},
        "volumes": {
            volume["name"]: get_nested(volume, "hostPath", "path")
            for volume in pod["spec"].get("volumes", ())
        },
        "sidecars": " ".join(sidecar["name"] for sidecar in pod["spec"]["containers"][1:]),
        "image": _image(pod),
        "flags": control_plane.pod_flags(pod),
        "mounts": {mount["name"]: mount["mountPath"] for mount in container.get("volumeMounts", ())},
        "variables": " ".join(sorted(variable["name"] for variable in container.get("env", ()))),
    }


def write_manifest(component: str, pod: Pod) -> None:
    """Write a manifest with a new revision. Any old revision is a part of the digest, so the two differ."""
    revision = hashing.sha256_of_json(pod)[:16]
    pod["metadata"].setdefault("annotations", {})[_REVISION_ANNOTATION] = revision
    file_io.write_atomic(manifest_path(component), yaml.safe_dump(pod).encode())


def _replace_pod(host: Host, component: str, pod: Pod) -> None:
    def change() -> None:
        old_log_dirs = _log_dirs(component)
        write_manifest(component, pod)
        _wait_for_pod(host, component, old_log_dirs)

    def recover() -> None:
        _wait_for_pod(host, component, None)

    rollback.change_or_restore(host, [manifest_path(component)], change, recover)


def restart_all() -> None:
    """Have the kubelet restart all the pods as they are. One by one, each could take it a minute."""
    for component in _present_components():
        write_manifest(component, control_plane.read_static_pod(component))


def wait_for_all(host: Host) -> None:
    """Wait until each pod runs its present manifest, and is Ready."""
    for component in _present_components():
        _wait_for_pod(host, component, None)


def _present_components() -> list[str]:
    """Return the components that have a manifest, the scheduler first."""
    return [component for component in reversed(STATIC_PODS) if control_plane.read_static_pod(component)]


def renew_canary() -> None:
    """
    Give the scheduler's manifest a new revision, to test that the kubelet can start a pod.

    The scheduler is this test pod, or canary, because its restart disturbs the control plane the least.
    """
    canary = _present_components()[0]
    write_manifest(canary, control_plane.read_static_pod(canary))


def wait_for_canary(host: Host, pickup_deadline: Deadline) -> None:
    """Wait for the kubelet to start the renewed canary, and then for the whole control plane to be Ready."""
    try:
        _wait_for_pod(host, _present_components()[0], None, pickup_deadline, until_ready=False)
    except EstateError as error:
        raise EstateError(
            f"The kubelet does not run the manifests in {control_plane.MANIFESTS_DIR}. {error}"
        ) from error
    wait_for_all(host)


def _log_dirs(component: str) -> set[Path]:
    """Return the kubelet's log folder for each pod of a component. ``N.log`` is from the Nth restart."""
    return set(Path("/var/log/pods").glob(f"kube-system_{component}-*/{component}"))


def _raise_if_crashing(component: str, old_log_dirs: set[Path]) -> None:
    """Raise if the new pod keeps failing to start. Only its log can tell, if the API server is down."""
    for folder in _log_dirs(component) - old_log_dirs:
        for log_file in folder.glob("*.log"):
            if not log_file.stem.isdigit() or int(log_file.stem) < _MAX_CRASHES - 1:
                continue
            lines = read_or_empty(log_file).splitlines()
            last_message = lines[-1].split(" ", 3)[-1][:500] if lines else ""
            if last_message.startswith("Error: ") or '"command failed"' in last_message:
                masked = redaction.Redactor().mask_text(last_message)
                raise EstateError(f"{component} does not start with the new settings: {masked}")


def _wait_for_pod(
    host: Host,
    component: str,
    old_log_dirs: set[Path] | None,
    deadline: Deadline | None = None,
    until_ready: bool = True,
) -> None:
    """
    Wait until a component's pod has the revision of its manifest, and by default until it is Ready.

    With ``old_log_dirs``, a new pod that keeps crashing ends the wait early.
    """
    manifest = control_plane.read_static_pod(component)
    revision = manifest["metadata"].get("annotations", {}).get(_REVISION_ANNOTATION)
    node = control_plane.declared_identity(host)["node_name"]
    path = f"/api/v1/namespaces/kube-system/pods/{component}-{node}"
    deadline = deadline or Deadline(host.config.timeouts.control_plane)

    def check_pod() -> None:
        if old_log_dirs is not None:
            _raise_if_crashing(component, old_log_dirs)
        try:
            pod = api.get(path)
            api.request("GET", "/readyz")
        except EstateError as error:  # a restarting API server may answer with any status
            raise TransientError(str(error)) from error
        if not pod or pod["metadata"].get("annotations", {}).get(_REVISION_ANNOTATION) != revision:
            raise TransientError("The kubelet has not replaced the pod.")
        reason = pod_status.not_ready_reason(pod)
        if reason and until_ready:
            raise TransientError(reason)

    with host.connect_api() as api:
        try:
            retry_until(deadline, check_pod, longest_pause=0.5)
        except DeadlineError as error:
            raise EstateError(f"{component} is not Ready after {deadline.seconds:g} s: {error}") from error
