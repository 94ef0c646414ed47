"""
Manages Proxmox VE virtual machines.

Each state reads pillar ``proxmox_vm`` itself, so no rendered state holds a secret.
"""

from __future__ import annotations

import os
from typing import Any

import saltext_estate

with saltext_estate.ImportGuard(__file__) as _imports:
    from saltext_estate.core.output.results import state_return
    from saltext_estate.core.providers.minion import Minion
    from saltext_estate.proxmox_vm import commands, pillar
    from saltext_estate.proxmox_vm.cluster import Cluster
    from saltext_estate.proxmox_vm.nodes import declarations
    from saltext_estate.proxmox_vm.nodes.lookup import NodeLookup

__context__: dict[str, Any]
__opts__: dict[str, Any]
__pillar__: Any
__salt__: Any


def __virtual__() -> str | tuple[bool, str]:
    return _imports.virtual()


def _shared_cluster(reconnect: bool = False) -> Cluster:
    """Return the connection that this run's states share. Each parallel state's process opens its own."""
    key = f"proxmox_vm.cluster.{os.getpid()}"
    if reconnect and key in __context__:
        __context__.pop(key).close()
    if key not in __context__:
        declarations.refuse_deleting_nodes(__pillar__.value())
        config = pillar.load(__pillar__.value(), __salt__["sdb.get"])
        nodes = NodeLookup(Minion.with_pillar(__opts__, __salt__.value(), __pillar__.value()))
        __context__[key] = Cluster(config, __opts__, nodes, may_migrate=False)
    return __context__[key]


def _ensure_vm(name: str, ensure: str) -> dict[str, Any]:
    test = bool(__opts__["test"])

    def apply() -> dict[str, Any]:
        if ensure == "absent":
            declarations.refuse_deleting_nodes(__pillar__.value(), deleting=str(name))
        return commands.ensure_vm(_shared_cluster(), str(name), ensure, test).to_salt()

    return state_return(name, test, apply)


def checked(name: str) -> dict[str, Any]:
    """
    Check the whole pillar and that the token is accepted. ``name`` is only a label.

    It warns of each VM that has left pillar.

    .. code-block:: yaml

        proxmox-vm-checked:
          proxmox_vm.checked: []
    """
    test = bool(__opts__["test"])
    return state_return(
        name, test, lambda: commands.check_before_states(_shared_cluster(reconnect=True), test).to_salt()
    )


def present(name: str) -> dict[str, Any]:
    """
    Ensure that the VM ``name`` is as pillar declares it. It is never restarted, migrated or replaced.

    .. code-block:: yaml

        web-1:
          proxmox_vm.present: []
    """
    return _ensure_vm(name, "present")


def absent(name: str) -> dict[str, Any]:
    """
    Delete the VM ``name`` and its disks, if this pack made it and ``proxmox_vm:allow_delete`` names it.

    The state fails if pillar ``rancher`` still declares the VM as a node. It keeps a VM that Rancher still
    has as one, with a warning.

    .. code-block:: yaml

        web-0:
          proxmox_vm.absent: []
    """
    return _ensure_vm(name, "absent")
