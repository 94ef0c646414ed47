"""
The steps of the ``k8s_bringup`` formula, in the order in which it runs them.

Each state reads pillar ``k8s_bringup`` itself, so no rendered state holds a secret. ``name`` is only a label.
On an unlocked StarlingX host, the states do nothing.
"""

from __future__ import annotations

from typing import Any

import saltext_estate

with saltext_estate.ImportGuard(__file__) as _imports:
    from saltext_estate.core.output.results import state_return
    from saltext_estate.k8s_bringup import steps
    from saltext_estate.k8s_bringup.host.context import Host

__env__: str
__opts__: dict[str, Any]
__pillar__: Any
__salt__: Any


def __virtual__() -> str | tuple[bool, str]:
    if "k8s_bringup.steps" not in __salt__:
        return False, __salt__.missing_fun_string("k8s_bringup.steps")
    return _imports.virtual()


def _run_step(name: str, step: str) -> dict[str, Any]:
    host = Host(__pillar__.value(), __opts__, __salt__.value(), __env__)
    test = bool(__opts__["test"])
    return state_return(name, test, lambda: steps.run(host, step, test).to_salt())


def checked(name: str) -> dict[str, Any]:
    """
    Check the pillar, its files and the host, and fail with every error before anything changes.

    .. code-block:: yaml

        k8s-bringup-checked:
          k8s_bringup.checked: []
    """
    return _run_step(name, "checked")


def begun(name: str) -> dict[str, Any]:
    """
    Remove the completed flag, if this run has something to change.

    .. code-block:: yaml

        k8s-bringup-begun:
          k8s_bringup.begun: []
    """
    return _run_step(name, "begun")


def runtime_configured(name: str) -> dict[str, Any]:
    """
    Ensure that the container runtime is running, with pillar's proxies and insecure registry.

    .. code-block:: yaml

        k8s-bringup-runtime-configured:
          k8s_bringup.runtime_configured: []
    """
    return _run_step(name, "runtime_configured")


def images_loaded(name: str) -> dict[str, Any]:
    """
    Ensure that the runtime has the images of every archive in ``docker_images_archive_source``.

    .. code-block:: yaml

        k8s-bringup-images-loaded:
          k8s_bringup.images_loaded: []
    """
    return _run_step(name, "images_loaded")


def sysctls_set(name: str) -> dict[str, Any]:
    """
    Ensure that the sysctls which Kubernetes needs are set, now and after a reboot.

    .. code-block:: yaml

        k8s-bringup-sysctls-set:
          k8s_bringup.sysctls_set: []
    """
    return _run_step(name, "sysctls_set")


def rebuilt(name: str) -> dict[str, Any]:
    """
    Back up and destroy the cluster, if the pillar needs a new one and ``allow_rebuild`` permits it.

    .. code-block:: yaml

        k8s-bringup-rebuilt:
          k8s_bringup.rebuilt: []
    """
    return _run_step(name, "rebuilt")


def inventory_filled(name: str) -> dict[str, Any]:
    """
    On StarlingX, ensure that the inventory has ``lo`` on the management and cluster host networks.

    .. code-block:: yaml

        k8s-bringup-inventory-filled:
          k8s_bringup.inventory_filled: []
    """
    return _run_step(name, "inventory_filled")


def loopback_addressed(name: str) -> dict[str, Any]:
    """
    With ``manage_loopback``, ensure that ``lo`` has the derived addresses, and not the former ones.

    .. code-block:: yaml

        k8s-bringup-loopback-addressed:
          k8s_bringup.loopback_addressed: []
    """
    return _run_step(name, "loopback_addressed")


def hosts_named(name: str) -> dict[str, Any]:
    """
    Ensure that ``/etc/hosts`` has the node's name and the derived names.

    .. code-block:: yaml

        k8s-bringup-hosts-named:
          k8s_bringup.hosts_named: []
    """
    return _run_step(name, "hosts_named")


def load_balancer_running(name: str) -> dict[str, Any]:
    """
    With ``load_balancer``, ensure that haproxy and keepalived run with its settings.

    .. code-block:: yaml

        k8s-bringup-load-balancer-running:
          k8s_bringup.load_balancer_running: []
    """
    return _run_step(name, "load_balancer_running")


def cgroup_present(name: str) -> dict[str, Any]:
    """
    On StarlingX, ensure that the cgroup for pods exists.

    .. code-block:: yaml

        k8s-bringup-cgroup-present:
          k8s_bringup.cgroup_present: []
    """
    return _run_step(name, "cgroup_present")


def initialized(name: str) -> dict[str, Any]:
    """
    Build the control plane with kubeadm, or change its names and settings in place.

    .. code-block:: yaml

        k8s-bringup-initialized:
          k8s_bringup.initialized: []
    """
    return _run_step(name, "initialized")


def kubelet_configured(name: str) -> dict[str, Any]:
    """
    On StarlingX, ensure that pmon supervises the kubelet, and copy the keys for the second controller.

    .. code-block:: yaml

        k8s-bringup-kubelet-configured:
          k8s_bringup.kubelet_configured: []
    """
    return _run_step(name, "kubelet_configured")


def labels_set(name: str) -> dict[str, Any]:
    """
    Ensure that the controller has its ``node-labels``, including those that a kubelet may not set.

    .. code-block:: yaml

        k8s-bringup-labels-set:
          k8s_bringup.labels_set: []
    """
    return _run_step(name, "labels_set")


def manifests_applied(name: str) -> dict[str, Any]:
    """
    Ensure that the cluster has the objects of ``manifests``, using server-side apply.

    .. code-block:: yaml

        k8s-bringup-manifests-applied:
          k8s_bringup.manifests_applied: []
    """
    return _run_step(name, "manifests_applied")


def coredns_placed(name: str) -> dict[str, Any]:
    """
    Ensure that CoreDNS has one pod in simplex, or else two on different controllers.

    .. code-block:: yaml

        k8s-bringup-coredns-placed:
          k8s_bringup.coredns_placed: []
    """
    return _run_step(name, "coredns_placed")


def taint_managed(name: str) -> dict[str, Any]:
    """
    Ensure that the controller is tainted only if ``schedule_on_controller`` is false.

    .. code-block:: yaml

        k8s-bringup-taint-managed:
          k8s_bringup.taint_managed: []
    """
    return _run_step(name, "taint_managed")


def charts_served(name: str) -> dict[str, Any]:
    """
    On StarlingX, ensure that the local chart repositories exist and are served.

    .. code-block:: yaml

        k8s-bringup-charts-served:
          k8s_bringup.charts_served: []
    """
    return _run_step(name, "charts_served")


def helm_deployed(name: str) -> dict[str, Any]:
    """
    Ensure that Helm's repositories and releases match pillar. An unchanged release gets no new revision.

    .. code-block:: yaml

        k8s-bringup-helm-deployed:
          k8s_bringup.helm_deployed: []
    """
    return _run_step(name, "helm_deployed")


def registry_certified(name: str) -> dict[str, Any]:
    """
    Ensure that the local registry has a certificate. It is renewed only near its expiry or for a new name.

    .. code-block:: yaml

        k8s-bringup-registry-certified:
          k8s_bringup.registry_certified: []
    """
    return _run_step(name, "registry_certified")


def flock_running(name: str) -> dict[str, Any]:
    """
    On StarlingX, ensure that the flock services run on the management address.

    .. code-block:: yaml

        k8s-bringup-flock-running:
          k8s_bringup.flock_running: []
    """
    return _run_step(name, "flock_running")


def leases_present(name: str) -> dict[str, Any]:
    """
    On StarlingX, ensure that the leases file which an unlock needs exists.

    .. code-block:: yaml

        k8s-bringup-leases-present:
          k8s_bringup.leases_present: []
    """
    return _run_step(name, "leases_present")


def resolver_configured(name: str) -> dict[str, Any]:
    """
    With ``manage_resolver``, ensure that the management floating address is the first name server.

    .. code-block:: yaml

        k8s-bringup-resolver-configured:
          k8s_bringup.resolver_configured: []
    """
    return _run_step(name, "resolver_configured")


def online(name: str) -> dict[str, Any]:
    """
    On StarlingX, wait until the inventory shows this host as online.

    .. code-block:: yaml

        k8s-bringup-online:
          k8s_bringup.online: []
    """
    return _run_step(name, "online")


def snapshots_scheduled(name: str) -> dict[str, Any]:
    """
    With ``snapshots``, ensure that the minion's schedule has the job that takes them.

    .. code-block:: yaml

        k8s-bringup-snapshots-scheduled:
          k8s_bringup.snapshots_scheduled: []
    """
    return _run_step(name, "snapshots_scheduled")


def leftovers_removed(name: str) -> dict[str, Any]:
    """
    Warn of what has left pillar and stays. Only the apply of a saved plan has this state undo it.

    .. code-block:: yaml

        k8s-bringup-leftovers-removed:
          k8s_bringup.leftovers_removed: []
    """
    return _run_step(name, "leftovers_removed")


def maintenance_noted(name: str) -> dict[str, Any]:
    """
    Warn of a join, an upgrade or a renewal of certificates that is due. Only a runner does those.

    .. code-block:: yaml

        k8s-bringup-maintenance-noted:
          k8s_bringup.maintenance_noted: []
    """
    return _run_step(name, "maintenance_noted")


def pods_ready(name: str) -> dict[str, Any]:
    """
    Wait until the node and its pods are Ready and each rollout has finished, or fail with each pod's reason.

    .. code-block:: yaml

        k8s-bringup-pods-ready:
          k8s_bringup.pods_ready: []
    """
    return _run_step(name, "pods_ready")


def recorded(name: str) -> dict[str, Any]:
    """
    Ensure that the last-config file holds this run's inputs.

    .. code-block:: yaml

        k8s-bringup-recorded:
          k8s_bringup.recorded: []
    """
    return _run_step(name, "recorded")


def completed(name: str) -> dict[str, Any]:
    """
    Ensure that the completed flag exists.

    .. code-block:: yaml

        k8s-bringup-completed:
          k8s_bringup.completed: []
    """
    return _run_step(name, "completed")
