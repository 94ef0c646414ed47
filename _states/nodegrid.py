"""
Desired state for a ZPE Nodegrid.

Each state sends only what differs, in a transaction, and reports what it read back.
"""

from __future__ import annotations

from typing import Any

import saltext_estate

with saltext_estate.ImportGuard(__file__, extra="nodegrid") as _imports:
    from saltext_estate.core.output.results import state_return
    from saltext_estate.nodegrid.settings.change_report import make_relative

__opts__: dict[str, Any]
__salt__: Any

__proxyenabled__ = ["nodegrid"]


def __virtual__() -> str | tuple[bool, str]:
    if "nodegrid.configure" not in __salt__:
        return False, __salt__.missing_fun_string("nodegrid.configure")
    return _imports.virtual()


def _converge(name: str, function: str, *args: Any) -> dict[str, Any]:
    """Call the execution function that does a state's work, and return its result as the state's."""
    test = bool(__opts__["test"])
    return state_return(name, test, lambda: __salt__[f"nodegrid.{function}"](*args, test=test))


def managed(
    name: str, values: Any = None, values_pillar: str | None = None, prune: bool = False
) -> dict[str, Any]:
    """
    Ensure that the page at the path ``name`` has ``values``, and leave its other fields alone.

    A missing list item is created. If ``name`` is a list, ``values`` is a list of its items, and
    ``prune`` deletes its other items. ``values_pillar`` names a pillar key that
    holds the values, which keeps secrets out of the rendered state.

    .. code-block:: yaml

        /settings/date_and_time:
          nodegrid.managed:
            - values:
                server: ntp.example.com
                zone: europe|london
    """
    ret = _converge(name, "set_settings", name, values, values_pillar, prune)
    return {**ret, "changes": make_relative(name, ret["changes"])}


def absent(name: str, match: dict[str, Any] | None = None) -> dict[str, Any]:
    """
    Ensure that the list item at the path ``name`` does not exist.

    With ``match``, ``name`` is a list, and every item that has those values is deleted. Firewall
    rules and auth servers need it, because a delete renumbers them.

    .. code-block:: yaml

        /settings/ipv4_firewall/chains/INPUT:
          nodegrid.absent:
            - match: {protocol: tcp, destination_port: 23}
    """
    return _converge(name, "delete", name, match)


def licensed(name: str, key: str | None = None, key_pillar: str | None = None) -> dict[str, Any]:
    """
    Ensure that a licence is installed. ``name`` is only a label, since Salt logs it.

    The key is ``key``, which should be an ``sdb://`` address, or is at the pillar key
    ``key_pillar``. With neither, all of pillar ``nodegrid:licenses`` are installed.

    .. code-block:: yaml

        docker-licence:
          nodegrid.licensed:
            - key_pillar: licences:docker
    """
    return _converge(name, "set_licenses", key, key_pillar)


def configured(name: str) -> dict[str, Any]:
    """
    Ensure that the device matches pillar ``nodegrid:settings``, ``ports``, ``absent`` and ``prune``.

    If ``proxy:previous:password`` is set, this also sets ``proxy:password``. The formula uses this state.
    What has left pillar stays, with a warning: only the apply of a saved plan removes it.

    .. code-block:: yaml

        nodegrid-settings:
          nodegrid.configured: []
    """
    return _converge(name, "configure")


def firmware(name: str) -> dict[str, Any]:
    """
    Ensure that the device runs pillar ``nodegrid:firmware``, with its settings intact.

    This reboots the device, so it only reports the upgrade as held unless that pillar has
    ``flash_in_highstate: true``.

    .. code-block:: yaml

        nodegrid-firmware:
          nodegrid.firmware: []
    """
    return _converge(name, "set_firmware", False, True)  # stage_only, unattended
