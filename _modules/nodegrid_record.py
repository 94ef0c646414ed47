"""Lets the master exchange a Nodegrid's record of what pillar drove with the device's proxy minion."""

from __future__ import annotations

from typing import Any

import saltext_estate

with saltext_estate.ImportGuard(__file__, extra="nodegrid") as _imports:
    from saltext_estate.core.errors import as_salt_error
    from saltext_estate.nodegrid.removal import exchange

__opts__: dict[str, Any]
__proxy__: dict[str, Any]

__proxyenabled__ = ["nodegrid"]


def __virtual__() -> str | tuple[bool, str]:
    if (__opts__.get("proxy") or {}).get("proxytype") != "nodegrid":
        return False, "These functions run on a proxy minion whose proxytype is nodegrid."
    return _imports.virtual()


def read(public_key: str) -> dict[str, str]:
    """
    Return this proxy's record, encrypted for ``public_key``, and a one-time key for ``merge``.

    The runners call this before they plan or apply. The device is not contacted.

    CLI Example:

    .. code-block:: bash

        salt con-ams-07 nodegrid_record.read "$PUBLIC_KEY"
    """
    with as_salt_error():
        file = __proxy__["nodegrid.device"]().record_file
        return exchange.read_for_master(file, __opts__["cachedir"], public_key)


def merge(copies: dict[str, str]) -> dict[str, bool]:
    """
    Merge the master's copy into this proxy's record. ``copies`` has the encrypted copies, by device id.

    The runners call this if ``read`` has shown that the proxy lacks something.

    CLI Example:

    .. code-block:: bash

        salt con-ams-07 nodegrid_record.merge "$COPIES"
    """
    with as_salt_error():
        exchange.merge_from_master(__proxy__["nodegrid.device"]().record_file, __opts__["cachedir"], copies)
    return {"result": True}
