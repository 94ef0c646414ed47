"""Undo the host's settings that have left pillar, and list those that cannot be undone."""

from __future__ import annotations

from functools import partial

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan import file_changes, removals
from saltext_estate.core.plan.changes import Address
from saltext_estate.core.plan.ownership import OwnershipRecord
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.k8s_bringup.cluster import control_plane
from saltext_estate.k8s_bringup.config import extra_args, kubelet_labels
from saltext_estate.k8s_bringup.config.fields import split_port
from saltext_estate.k8s_bringup.host import images, kernel, loopback, names, services
from saltext_estate.k8s_bringup.host.context import Host
from saltext_estate.k8s_bringup.kubeadm import kubelet

from . import rules

_LASTING_KEYS = (
    "node_name",
    "advertise_address",
    "control_plane_endpoint",
    "kubernetes_version",
    "k8s_root_ca_cert",
)
_REASONS_BY_KIND = {
    "archive": "its images stay loaded",
    "runtime": "it keeps running, with the files that it was given",
    "profile": "its steps are not undone",
    "setting": "a node keeps what it was built with",
}


def remove(host: Host, recorder: Recorder, record: OwnershipRecord) -> None:
    """Deal with every leftover that is on the host, and not in the cluster."""
    if not (host.is_worker or host.config.manages_resolver):
        _remove_name_servers(recorder, record)
    if not (host.is_worker or host.config.manages_loopback):
        _remove_loopback_addresses(host, recorder, record)
    _restore_sysctls(host, recorder, record)
    module_files = [kernel.MODULES_FILE] if kernel.bridge_sysctls(host.config) else []
    file_changes.remove_former_files(recorder, record, module_files)
    _forget_lasting_settings(host, recorder, record)
    if host.is_worker:
        _forget_kubelet_arguments(host, recorder, record)


def _remove_name_servers(recorder: Recorder, record: OwnershipRecord) -> None:
    for leftover in record.leftovers({}, [names.NAME_SERVER_KIND]):
        removal = removals.plan_removal(
            recorder,
            record,
            leftover,
            {} if names.has_name_server(leftover.name) else None,
            path=[f"nameserver {leftover.name}"],
        )
        if removal:
            removal.apply(partial(names.delete_name_server, leftover.name))


def _remove_loopback_addresses(host: Host, recorder: Recorder, record: OwnershipRecord) -> None:
    """Delete the addresses on ``lo`` and their unit, but none of them while the cluster runs on one."""
    leftovers = record.leftovers({}, [loopback.KIND, loopback.UNIT_KIND])
    if not leftovers:
        return
    addresses = loopback.list_addresses()
    identity = control_plane.declared_identity(host)
    cluster_addresses = {identity["advertise_address"], split_port(identity["control_plane_endpoint"])[0]}
    used_addresses = sorted(cluster_addresses & {address.partition("/")[0] for address in addresses})
    obstacle = ""
    if used_addresses:
        obstacle = (
            f"The cluster runs on {used_addresses[0]}, which is on lo. "
            "Set k8s_bringup:manage_loopback again, or rebuild it with another advertise_address."
        )
    for leftover in leftovers:
        is_unit = leftover.kind == loopback.UNIT_KIND
        exists = loopback.UNIT_FILE.exists() if is_unit else leftover.name in addresses
        removal = removals.plan_removal(
            recorder, record, leftover, {} if exists else None, needs_consent=obstacle, path=[leftover.name]
        )
        if removal:
            removal.apply(
                loopback.delete_unit if is_unit else partial(loopback.delete_address, leftover.name)
            )


def _restore_sysctls(host: Host, recorder: Recorder, record: OwnershipRecord) -> None:
    def restore(key: str, value: str) -> None:
        try:
            kernel.write_sysctl(key, value)
        except EstateError as error:  # some keys never take their first value again
            address = Address(recorder.system, recorder.scope, kernel.KIND, key)
            raise EstateError(f"{error} To keep it: {removals.format_forget_command(address)}") from error

    declared = {(kernel.KIND, key): [""] for key in kernel.desired_sysctls(host.config)}
    for leftover in record.leftovers(declared, [kernel.KIND]):
        if leftover.name in host.config.sysctls:  # as null, which leaves it alone
            record.drop(kernel.KIND, leftover.name)
            record.save()
            continue
        value = kernel.read_sysctl(leftover.name)
        removal = removals.plan_removal(recorder, record, leftover, None if value is None else {"": value})
        if removal:
            removal.apply(partial(restore, leftover.name, removal.values.get("", "")))


def _forget_lasting_settings(host: Host, recorder: Recorder, record: OwnershipRecord) -> None:
    config = host.config
    declared = [
        *(("archive", source) for source in images.list_archives(host)),
        ("runtime", config.container_runtime),
        *(("setting", key) for key in _LASTING_KEYS if getattr(config, key)),
    ]
    if config.is_starlingx:
        declared.append(("profile", config.profile))
    for kind, name in declared:
        record.track(kind, name, "found")
    record.save()
    for leftover in record.leftovers(dict.fromkeys(declared, ()), _REASONS_BY_KIND):
        rules.forget_leftover(recorder, record, leftover, _REASONS_BY_KIND[leftover.kind])


def _forget_kubelet_arguments(host: Host, recorder: Recorder, record: OwnershipRecord) -> None:
    """List the arguments that a worker joined with and that have left pillar. It keeps them."""
    arguments = extra_args.kubelet_arguments(host.config.kubeadm_config, "JoinConfiguration")
    declared = {name for name, values in arguments.items() if values} - {kubelet_labels.ARGUMENT}
    flags = kubelet.read_flags()
    names_in_force = declared & set(flags) if flags else declared  # without flags, it has yet to join
    record.track(services.KIND, "kubelet", "fields", secrets=names_in_force)
    recorded_names = set(record.entries[services.KIND, "kubelet"].secrets)
    record.drop(services.KIND, "kubelet", recorded_names - {*flags, *declared})
    record.save()
    for leftover in record.leftovers({(services.KIND, "kubelet"): declared}, [services.KIND]):
        removal = removals.plan_removal(recorder, record, leftover, {}, path=["kubelet"])
        if removal:
            removal.apply(lambda: None)
