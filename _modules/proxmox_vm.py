"""
Clones and configures Proxmox VE virtual machines as pillar ``proxmox_vm`` declares them.

Except for ``settings``, these functions render pillar afresh, so they need no ``saltutil.refresh_pillar``.
"""

from __future__ import annotations

from contextlib import closing
from typing import Any

import saltext_estate

with saltext_estate.ImportGuard(__file__) as _imports:
    from saltext_estate.core.config import validation as _validation
    from saltext_estate.core.errors import as_salt_error
    from saltext_estate.core.providers.minion import Minion
    from saltext_estate.core.runtime import pillar_loader
    from saltext_estate.proxmox_vm import adoption, commands, pillar
    from saltext_estate.proxmox_vm.cluster import Cluster
    from saltext_estate.proxmox_vm.config import parse_vm_name
    from saltext_estate.proxmox_vm.nodes import declarations
    from saltext_estate.proxmox_vm.nodes.lookup import NodeLookup

__context__: dict[str, Any]
__grains__: dict[str, Any]
__opts__: dict[str, Any]
__pillar__: Any
__salt__: Any

__func_alias__ = {"list_": "list"}


def __virtual__() -> str | tuple[bool, str]:
    return _imports.virtual()


def _render_pillar() -> pillar_loader.Pillar:
    return pillar_loader.require_rendered(pillar_loader.render_pillar(__opts__, __grains__, __opts__["id"]))


def _connect(fresh_pillar: pillar_loader.Pillar) -> closing[Cluster]:
    nodes = NodeLookup(Minion.with_pillar(__opts__, __salt__.value(), fresh_pillar))
    return closing(Cluster(pillar.load(fresh_pillar, __salt__["sdb.get"]), __opts__, nodes))


def list_() -> list[dict[str, Any]]:
    """
    Return the VMs that the token sees: ``vmid``, ``name``, ``node``, ``status`` and ``template``.

    A VM is ``managed`` if pillar declares it and it has the pack's mark. A declared VM's ``pending`` options
    take effect at its next start. Needs ``VM.Audit``.

    CLI Example:

    .. code-block:: bash

        salt infra proxmox_vm.list
    """
    with as_salt_error(), _connect(_render_pillar()) as cluster:
        return commands.list_vms(cluster)


def unmanaged() -> dict[str, Any]:
    """
    Return as ``vms`` the pillar that would adopt each unmanaged VM, and as ``left`` those that it cannot.

    ``salt-run proxmox_vm.adopt`` writes that to a file. Needs ``VM.Audit``.

    CLI Example:

    .. code-block:: bash

        salt infra proxmox_vm.unmanaged
    """
    with as_salt_error(), _connect(_render_pillar()) as cluster:
        return adoption.describe_unmanaged(cluster)


def converge(names: str | list[str] | None = None, test: bool = False) -> dict[str, Any]:
    """
    Bring the VMs in ``names``, or all VMs, to their declared state. None is restarted or replaced.

    Returns ``result``, and for each of the ``vms`` its ``result``, ``changes`` and ``comment``. Names that
    pillar does not declare are left out. An error anywhere in the pillar fails the job before any change.
    Without ``names``, each VM that has left pillar is listed too, with a comment. It is not changed.

    CLI Example:

    .. code-block:: bash

        salt infra proxmox_vm.converge names=web-1,web-2 test=True
    """
    with as_salt_error():
        if names is not None and names != []:
            names = _validation.parse_argument("names", _validation.parse_names, names)
        test = _validation.parse_argument("test", _validation.parse_flag, test) or bool(__opts__.get("test"))
        fresh_pillar = _render_pillar()
        if pillar.KEY not in fresh_pillar and names is not None:
            return {"result": True, "vms": {}}
        declarations.refuse_deleting_nodes(fresh_pillar)
        with _connect(fresh_pillar) as cluster:
            notes = commands.note_dropped_vms(cluster, test) if names is None else {}
            report = commands.build_report(commands.converge_vms(cluster, names, test) | notes)
    if not report["result"]:
        __context__["retcode"] = 1
    return report


def minion_key(name: str) -> dict[str, Any]:
    """
    Return the public ``key`` of the minion in a VM that this pack made.

    The QEMU guest agent reads it. If that fails, ``key`` is None and ``comment`` says why.
    Needs ``VM.GuestAgent.FileRead``, or ``VM.Monitor`` before Proxmox VE 9.

    CLI Example:

    .. code-block:: bash

        salt infra proxmox_vm.minion_key web-1
    """
    with as_salt_error():
        name = _validation.parse_argument("name", parse_vm_name, name)
        fresh_pillar = _render_pillar()
        if pillar.KEY not in fresh_pillar:
            return {"key": None, "comment": "This minion's pillar has no proxmox_vm."}
        with _connect(fresh_pillar) as cluster:
            return commands.read_minion_key(cluster, name)


def settings() -> dict[str, Any]:
    """
    Return what the formula needs: for each of the ``vms``, ``present`` or ``absent``.

    CLI Example:

    .. code-block:: bash

        salt infra proxmox_vm.settings
    """
    return pillar.formula_settings(__pillar__.value())
