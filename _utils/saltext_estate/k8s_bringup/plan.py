"""What differs from the last run, and what that costs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pydantic import SecretStr

from saltext_estate.core import hashing, redaction
from saltext_estate.core.plan import diff
from saltext_estate.k8s_bringup.config.networks import NETWORKS, AddressRange, oam_addresses
from saltext_estate.k8s_bringup.host.context import Host

from . import last_config
from .addons import manifests
from .cluster import control_plane
from .config import PlaybookVariables
from .last_config import Inputs

COSTS = ("nothing", "in_place", "rebuild")

_REBUILD = (
    "cluster_pod_subnet",
    "cluster_service_subnet",
    "cluster_host_subnet",
    "cluster_host_start_address",
    "k8s_root_ca_cert",
)
_IN_PLACE = (
    "system_mode",
    "pxeboot_subnet",
    "pxeboot_start_address",
    "management_subnet",
    "management_start_address",
    "cluster_host_subnet",
    "cluster_host_start_address",
    "external_oam_floating_address",
    "external_oam_node_0_address",
    "external_oam_node_1_address",
    "docker_http_proxy",
    "docker_https_proxy",
    "docker_no_proxy",
    "docker_registries",
    "apiserver_cert_sans",
    "apiserver_oidc",
)
# Settings that change something, and that the last-config file has no key for.
_SETTINGS = (
    "profile",
    "manage_loopback",
    "manage_resolver",
    "container_runtime",
    "is_secure_registry",
    "docker_images_archive_source",
    "kubeadm_config",
    "sysctls",
    "manifests",
    "schedule_on_controller",
    "helm",
)


def settings_digests(host: Host) -> dict[str, str]:
    """Digests, since some hold secrets."""
    wanted = host.config
    values = wanted.model_dump(include=set(_SETTINGS))
    values |= {"manage_loopback": wanted.loopback, "manage_resolver": wanted.resolver}
    values["manifests"] = [[item.content, item.namespace] for item in manifests.load_objects(host)]
    return {key: _digest(value) for key, value in values.items()}


def _digest(value: Any) -> str:
    lines = sorted(
        f"{path}={leaf.get_secret_value() if isinstance(leaf, SecretStr) else leaf!r}"
        for path, leaf in diff.iter_leaves(value)
    )
    return hashing.sha256_hex("\n".join(lines))


def differences(old: Inputs, old_index: int, new: Inputs, new_index: int) -> dict[str, dict[str, Any]]:
    """Compares the values that result, so that spelling out a default is no change. Pure."""
    before, after, moved = dict(old), dict(new), set()
    for name in NETWORKS:
        was, now = (
            AddressRange.from_variables(old, name, old_index),
            AddressRange.from_variables(new, name, new_index),
        )
        if was.start != now.start:
            moved.add(name)
        for edge in ("start", "end"):
            key = f"{name}_{edge}_address"
            if was.subnet == now.subnet or old[key] or new[key]:  # otherwise it only follows the subnet
                before[key], after[key] = str(getattr(was, edge)), str(getattr(now, edge))
    for role in ("node_0", "node_1"):
        key = f"external_oam_{role}_address"
        if old[key] or new[key]:  # otherwise it only follows the floating address
            before[key], after[key] = oam_addresses(old)[role], oam_addresses(new)[role]

    def cost(key: str) -> str:
        spared = key.startswith("cluster_host_") and "cluster_host" not in moved
        if key in _REBUILD and after[key] and not spared:
            return "rebuild"
        unused = key == "docker_no_proxy" and not any(after[proxy] for proxy in last_config.PROXY_KEYS)
        return "in_place" if key in _IN_PLACE and not unused else "nothing"

    shown = redaction.Redactor().mask_data
    return {
        key: {"old": shown(before[key], key), "new": shown(after[key], key), "cost": cost(key)}
        for key in PlaybookVariables.model_fields
        if key in before and before[key] != after[key]
    }


def changes_since_last_run(host: Host) -> dict[str, dict[str, Any]]:
    found = {}
    if last := last_config.load(host):
        found = differences(
            *last, last_config.normalize(last_config.build_content(host)), host.config.start_index
        )
    before = host.record.get("settings", {})
    for key, digest in settings_digests(host).items():
        if before.get(key, digest) != digest:
            found[key] = {"old": "as last applied", "new": "changed", "cost": "in_place"}
    if control_plane.exists(host):  # it knows better than the file what it was built with
        for key, one in found.items():
            if one["cost"] == "rebuild":
                one["cost"] = "in_place" if key in _IN_PLACE else "nothing"
        found |= {key: {**one, "cost": "rebuild"} for key, one in control_plane.rebuild_reasons(host).items()}
    return found


def build(host: Host) -> dict[str, Any]:
    if host.is_unlocked or host.is_worker:
        why = "This host is unlocked, and is left alone." if host.is_unlocked else "This host is a worker."
        return {"cost": "nothing", "changes": {}, "last_run": None, "rebuild_id": None, "comment": why}
    control_plane.check_static_pods_present(host)
    found, reasons = changes_since_last_run(host), control_plane.rebuild_reasons(host)
    begun = (
        last_config.file_path(host).exists()
        or control_plane.exists(host)
        or bool(control_plane.interrupted_stage(host))
    )
    last_run = (
        "complete" if last_config.completed_flag_path(host).exists() else "incomplete" if begun else "none"
    )
    costs = [one["cost"] for one in found.values()] + ["nothing" if last_run == "complete" else "in_place"]
    cost = max(costs, key=COSTS.index) if begun else "first_run"
    cost = "rebuild" if control_plane.interrupted_stage(host) == "reset" else cost
    return {
        "cost": cost,
        "changes": found,
        "last_run": last_run,
        "rebuild_id": control_plane.rebuild_id(reasons) if reasons else None,
        "comment": _comment(host, cost, reasons),
    }


def _comment(host: Host, cost: str, reasons: Mapping[str, Any]) -> str:
    if control_plane.interrupted_stage(host) == "reset":
        return "The cluster is half destroyed, and its backup is saved. The next run will build a new one."
    if reasons and control_plane.is_rebuild_allowed(host, dict(reasons)):
        return "The next run will save a backup, destroy the cluster and build a new one."
    if reasons:
        return rebuild_refusal(dict(reasons))
    return {
        "first_run": "The next run will build the cluster.",
        "rebuild": "This needs a new cluster. None is running here, so nothing will be lost.",
        "in_place": "The cluster and its data will be kept.",
        "nothing": "Nothing on the host needs to change for this pillar.",
    }[cost]


def rebuild_refusal(reasons: dict[str, Any]) -> str:
    listed = "; ".join(f"{key} from {one['old']} to {one['new']}" for key, one in reasons.items())
    return (
        f"Changing {listed} needs a rebuild, which destroys the cluster and all its objects. Undo the "
        f"edit, or set k8s_bringup:allow_rebuild to {control_plane.rebuild_id(reasons)}."
    )
