"""Compare pillar with the last run, and give each change a cost: nothing, in place, or a rebuild."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

from pydantic import SecretStr

from saltext_estate.core import hashing, redaction
from saltext_estate.core.plan import diff

from . import last_config
from .addons import manifests
from .cluster import control_plane
from .config import PlaybookVariables
from .config.networks import NETWORKS, AddressRange, oam_addresses
from .host.context import Host
from .last_config import Inputs

log = logging.getLogger(__name__)

_COSTS = ("nothing", "in_place", "rebuild")  # the cheapest first

_REBUILD_KEYS = (
    "cluster_pod_subnet",
    "cluster_service_subnet",
    "cluster_host_subnet",
    "cluster_host_start_address",
    "k8s_root_ca_cert",
)
_IN_PLACE_KEYS = (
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
# Settings that change the host, and that the last-config file has no key for. The record has their digests.
_DIGESTED_KEYS = (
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
    """Return a digest of each setting that the last-config file lacks. Some of the values hold secrets."""
    config = host.config
    values = config.model_dump(include=set(_DIGESTED_KEYS))
    values |= {"manage_loopback": config.manages_loopback, "manage_resolver": config.manages_resolver}
    values["manifests"] = [[item.content, item.namespace] for item in manifests.load_objects(host)]
    return {key: _digest(value) for key, value in values.items()}


def _digest(value: Any) -> str:
    lines = sorted(
        f"{path}={leaf.get_secret_value() if isinstance(leaf, SecretStr) else leaf!r}"
        for path, leaf in diff.iter_leaves(value)
    )
    return hashing.sha256_hex("\n".join(lines))


def compare_inputs(old: Inputs, old_index: int, new: Inputs, new_index: int) -> dict[str, dict[str, Any]]:
    """
    Return the ``old`` value, ``new`` value and ``cost`` of each playbook variable that differs.

    The effective values are compared, so spelling out a default is no change. This reads nothing.
    """
    before = dict(old)
    after = dict(new)
    moved_networks = set()
    for name in NETWORKS:
        old_range = AddressRange.from_variables(old, name, old_index)
        new_range = AddressRange.from_variables(new, name, new_index)
        if old_range.start != new_range.start:
            moved_networks.add(name)
        for bound in ("start", "end"):
            key = f"{name}_{bound}_address"
            if old_range.subnet == new_range.subnet or old[key] or new[key]:  # else it follows the subnet
                before[key] = str(getattr(old_range, bound))
                after[key] = str(getattr(new_range, bound))
    for role in ("node_0", "node_1"):
        key = f"external_oam_{role}_address"
        if old[key] or new[key]:  # else it follows the floating address
            before[key] = oam_addresses(old)[role]
            after[key] = oam_addresses(new)[role]

    def cost(key: str) -> str:
        keeps_addresses = key.startswith("cluster_host_") and "cluster_host" not in moved_networks
        if key in _REBUILD_KEYS and after[key] and not keeps_addresses:
            return "rebuild"
        has_no_effect = key == "docker_no_proxy" and not any(after[proxy] for proxy in last_config.PROXY_KEYS)
        return "in_place" if key in _IN_PLACE_KEYS and not has_no_effect else "nothing"

    mask = redaction.Redactor().mask_data
    return {
        key: {"old": mask(before[key], key), "new": mask(after[key], key), "cost": cost(key)}
        for key in PlaybookVariables.model_fields
        if key in before and before[key] != after[key]
    }


def changes_since_last_run(host: Host) -> dict[str, dict[str, Any]]:
    """Return the ``old`` value, ``new`` value and ``cost`` of every setting that differs, by key."""
    changes = {}
    last_run = last_config.load(host)
    if last_run:
        current_inputs = last_config.normalize(last_config.build_content(host))
        changes = compare_inputs(*last_run, current_inputs, host.config.start_index)
    recorded_digests = host.record.get("settings", {})
    for key, digest in settings_digests(host).items():
        if recorded_digests.get(key, digest) != digest:
            changes[key] = {"old": "as last applied", "new": "changed", "cost": "in_place"}
    if control_plane.exists(host):  # then the cluster itself decides what needs a rebuild, and not the file
        for key, change in changes.items():
            if change["cost"] == "rebuild":
                change["cost"] = "in_place" if key in _IN_PLACE_KEYS else "nothing"
        for key, change in control_plane.rebuild_reasons(host).items():
            changes[key] = {**change, "cost": "rebuild"}
    log.debug("Changed since the last run: %s", {key: change["cost"] for key, change in changes.items()})
    return changes


def build(host: Host) -> dict[str, Any]:
    """Return the result of ``k8s_bringup.plan``."""
    if host.is_unlocked or host.is_worker:
        comment = (
            "This host is unlocked, and is left alone." if host.is_unlocked else "This host is a worker."
        )
        return {"cost": "nothing", "changes": {}, "last_run": None, "rebuild_id": None, "comment": comment}
    control_plane.check_static_pods_present(host)
    changes = changes_since_last_run(host)
    reasons = control_plane.rebuild_reasons(host)
    stage = control_plane.interrupted_stage(host)
    has_run_before = last_config.file_path(host).exists() or control_plane.exists(host) or bool(stage)
    if last_config.completed_flag_path(host).exists():
        last_run = "complete"
    else:
        last_run = "incomplete" if has_run_before else "none"
    if stage == "reset":
        cost = "rebuild"
    elif has_run_before:
        least_cost = "nothing" if last_run == "complete" else "in_place"
        cost = max([least_cost, *(change["cost"] for change in changes.values())], key=_COSTS.index)
    else:
        cost = "first_run"
    return {
        "cost": cost,
        "changes": changes,
        "last_run": last_run,
        "rebuild_id": control_plane.rebuild_id(reasons) if reasons else None,
        "comment": _describe_next_run(host, cost, reasons),
    }


def _describe_next_run(host: Host, cost: str, reasons: Mapping[str, Any]) -> str:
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
    """Return the message that says why a rebuild is needed, and how to allow it."""
    changes = "; ".join(f"{key} from {change['old']} to {change['new']}" for key, change in reasons.items())
    return (
        f"Changing {changes} needs a rebuild, which destroys the cluster and all its objects. Undo the "
        f"edit, or set k8s_bringup:allow_rebuild to {control_plane.rebuild_id(reasons)}."
    )
