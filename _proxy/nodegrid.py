"""
Proxy minion for a ZPE Nodegrid console server.

.. code-block:: yaml

    proxy:
      proxytype: nodegrid
      host: con-ams-07.example.com
      username: admin
      password: sdb://vault/consoles/admin

Set ``multiprocessing: False`` in the proxy's configuration file, so that all jobs share one login.
"""

from __future__ import annotations

import inspect
import logging
from collections.abc import Callable, Mapping
from typing import Any

import saltext_estate

with saltext_estate.ImportGuard(__file__, extra="nodegrid") as _imports:
    from saltext_estate.core.errors import InputError, as_salt_error
    from saltext_estate.nodegrid.api import VENDOR_FUNCTIONS, Nodegrid
    from saltext_estate.nodegrid.transport.connection import Connection

__context__: dict[str, Any]
__salt__: dict[str, Any]

__proxyenabled__ = ["nodegrid"]
log = logging.getLogger(__name__)

THREADED_DELTAPROXY = (
    "A deltaproxy with multiprocessing: False lets its devices share pillar, so one device would get "
    "another's settings. Run one salt-proxy for each device, or set multiprocessing: True."
)


def __virtual__() -> str | tuple[bool, str]:
    return _imports.virtual()


def init(opts: dict[str, Any]) -> bool:
    """Never connects and never raises: Salt would serve no job at all, not even one that says why."""
    if "nodegrid" not in __context__:
        __context__["nodegrid"] = {
            "opts": opts,  # Salt keeps renewing the pillar in this very dict
            "connection": Connection(opts["cachedir"], opts["id"], forks=opts.get("multiprocessing", True)),
            # A proxy key in the configuration file outranks the one in pillar.
            "in_pillar": opts["proxy"] == opts.get("pillar", {}).get("proxy"),
            "refused": bool(opts.get("subproxy")) and not opts.get("multiprocessing", True),
            "asked": False,
        }
    if __context__["nodegrid"]["refused"]:
        log.error("%s: %s", opts["id"], THREADED_DELTAPROXY)
    return True


def initialized() -> bool:
    return "nodegrid" in __context__ and not __context__["nodegrid"]["refused"]


def device(pillar: Mapping[str, Any] | None = None, functions: Mapping[str, Any] | None = None) -> Nodegrid:
    """The device as one job sees it. Its ``__pillar__`` and ``__salt__`` are newer than this module's."""
    state = __context__["nodegrid"]
    if state["refused"]:
        raise InputError(THREADED_DELTAPROXY)
    opts, salt = state["opts"], __salt__ if functions is None else functions
    pillar = opts["pillar"] if pillar is None else pillar
    return Nodegrid(
        connection=state["connection"],
        proxy=pillar.get("proxy", opts["proxy"]) if state["in_pillar"] else opts["proxy"],
        pillar=pillar,
        resolve=lambda address: salt["sdb.get"](address),
        fetch_file=lambda url, saltenv: salt["cp.cache_file"](url, saltenv),
        refresh_pillar=lambda: salt["saltutil.refresh_pillar"](wait=True),
    )


def grains() -> dict[str, Any]:
    state = __context__["nodegrid"]
    forking = state["opts"].get("multiprocessing", True)
    # When jobs fork, this process never learns of a changed login, and no job can use its connection.
    facts = device().read_facts(may_log_in=not (forking and state["asked"]))
    state["asked"] = True
    if forking:
        state["connection"].close()
    return {"nodegrid": facts} if facts else {}


def alive(opts: dict[str, Any]) -> bool:
    """The next job reconnects, so Salt need not. A device that was off at the start gets its grains here."""
    if (
        initialized()
        and not __context__["nodegrid"]["opts"]["grains"].get("nodegrid")
        and device().read_facts()
    ):
        device().refresh_pillar()
    return True


def shutdown(opts: dict[str, Any]) -> bool:
    if "nodegrid" in __context__:
        __context__["nodegrid"]["connection"].close()
    return True


def _forward(name: str) -> Callable[..., Any]:
    parameters = inspect.signature(getattr(Nodegrid, name)).parameters

    def function(*args: Any, **kwargs: Any) -> Any:
        known = {key: value for key, value in kwargs.items() if key in parameters or "options" in parameters}
        with as_salt_error():
            return getattr(device(), name)(*args, **known)

    function.__name__ = name
    return function


# The vendor's proxy module has these too. test.ping calls one of them.
if not _imports.import_error:
    globals().update({name: _forward(name) for name in VENDOR_FUNCTIONS})
