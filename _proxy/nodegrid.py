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
    from saltext_estate.nodegrid.removal.record_file import RecordFile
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
    """
    Set up the proxy's state, without connecting to the device.

    This never raises, because Salt would then serve no job at all, not even one that says why.
    """
    if "nodegrid" not in __context__:
        __context__["nodegrid"] = {
            "opts": opts,  # not a copy: Salt renews the pillar in this dict
            "connection": Connection(opts["cachedir"], opts["id"], forks=opts.get("multiprocessing", True)),
            # A proxy key in the configuration file outranks the one in pillar.
            "login_is_from_pillar": opts["proxy"] == opts.get("pillar", {}).get("proxy"),
            "is_threaded_deltaproxy": bool(opts.get("subproxy")) and not opts.get("multiprocessing", True),
            "has_read_grains": False,
        }
    if __context__["nodegrid"]["is_threaded_deltaproxy"]:
        log.error("%s: %s", opts["id"], THREADED_DELTAPROXY)
    return True


def initialized() -> bool:
    """Return whether ``init`` has run, in a mode that this proxy supports."""
    return "nodegrid" in __context__ and not __context__["nodegrid"]["is_threaded_deltaproxy"]


def device(pillar: Mapping[str, Any] | None = None, functions: Mapping[str, Any] | None = None) -> Nodegrid:
    """Return the device for one job. A job passes its pillar and functions, which are newer than ours."""
    state = __context__["nodegrid"]
    if state["is_threaded_deltaproxy"]:
        raise InputError(THREADED_DELTAPROXY)
    opts = state["opts"]
    salt = __salt__ if functions is None else functions
    pillar = opts["pillar"] if pillar is None else pillar
    return Nodegrid(
        connection=state["connection"],
        proxy=pillar.get("proxy", opts["proxy"]) if state["login_is_from_pillar"] else opts["proxy"],
        pillar=pillar,
        resolve=lambda address: salt["sdb.get"](address),
        fetch_file=lambda url, saltenv: salt["cp.cache_file"](url, saltenv),
        refresh_pillar=lambda: salt["saltutil.refresh_pillar"](wait=True),
        record_file=RecordFile(opts, state["connection"].device_id),
    )


def grains() -> dict[str, Any]:
    """Return the ``nodegrid`` grains, or the last known ones if the device is off or busy."""
    state = __context__["nodegrid"]
    jobs_fork = state["opts"].get("multiprocessing", True)
    # When jobs fork, this process never learns of a changed login, and no job can use its connection.
    facts = device().read_facts(may_log_in=not (jobs_fork and state["has_read_grains"]))
    state["has_read_grains"] = True
    if jobs_fork:
        state["connection"].close()
    return {"nodegrid": facts} if facts else {}


def alive(opts: dict[str, Any]) -> bool:
    """
    Return True, so that Salt never restarts the connection: the next job reconnects by itself.

    A device that was off when the proxy started gets its grains here.
    """
    if (
        initialized()
        and not __context__["nodegrid"]["opts"]["grains"].get("nodegrid")
        and device().read_facts()
    ):
        device().refresh_pillar()
    return True


def shutdown(opts: dict[str, Any]) -> bool:
    """Log out of the device."""
    if "nodegrid" in __context__:
        __context__["nodegrid"]["connection"].close()
    return True


def _make_vendor_function(name: str) -> Callable[..., Any]:
    """Return a function that calls the device's method ``name``, ignoring unknown keyword arguments."""
    parameters = inspect.signature(getattr(Nodegrid, name)).parameters

    def function(*args: Any, **kwargs: Any) -> Any:
        accepted = {
            key: value for key, value in kwargs.items() if key in parameters or "options" in parameters
        }
        with as_salt_error():
            return getattr(device(), name)(*args, **accepted)

    function.__name__ = name
    return function


# Offer the functions of the vendor's proxy module. Salt's test.ping calls one of them.
if not _imports.import_error:
    globals().update({name: _make_vendor_function(name) for name in VENDOR_FUNCTIONS})
