"""Do the copies of the pack agree: the file server's, the synced one, pip's, and the one in memory?"""

from __future__ import annotations

import importlib.metadata
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import salt.exceptions
import salt.fileclient
import salt.utils.data
import salt.utils.hashutils

import saltext_estate
from saltext_estate.core.config.diagnostics import format_names

from .findings import Finding

_LIBRARY = "_utils/saltext_estate/"
_KINDS = ("modules", "output", "pillar", "proxy", "runners", "states")
_LOADED = Path(saltext_estate.__file__).parent


def _synced(opts: Mapping[str, Any]) -> dict[str, Path]:
    """By their names on the file server."""
    root = Path(opts["extension_modules"])
    found = list((root / _LIBRARY[1:]).rglob("*.py"))
    for path in (path for kind in _KINDS for path in (root / kind).glob("*.py")):
        if b"import saltext_estate\n" in path.read_bytes():
            found.append(path)
    return {f"_{path.relative_to(root)}": path for path in found}


def _differing(client: Any, env: str, served: set[str], synced: Mapping[str, Path]) -> list[str]:
    names = {name for name in served if name.startswith(_LIBRARY) and name.endswith(".py")} ^ set(synced)
    names -= served & set(synced)
    for name in served & set(synced):
        theirs = client.hash_file(f"salt://{name}", env)
        own = theirs and salt.utils.hashutils.get_hash(str(synced[name]), theirs["hash_type"])
        if not own or own != salt.utils.data.decode(theirs)["hsum"]:  # gitfs gives a cached one as bytes
            names.add(name)
    return sorted(name.removeprefix(_LIBRARY) for name in names)


def _stale(
    client: Any, served: Mapping[str, set[str]], synced: Mapping[str, Path], sync: str
) -> Iterator[Finding]:
    """Which environment it was synced from is not on record, so it is current if it equals any."""
    envs = [env for env, names in served.items() if f"{_LIBRARY}__init__.py" in names]
    if not envs:
        problem = "The pack was synced, but the file server no longer has it, so the next sync removes it."
        yield Finding("error", "sync", problem, "Put the clone in file_roots, or install by pip and sync.")
    elif names := min((_differing(client, env, served[env], synced) for env in envs), key=len):
        problem = f"The synced pack differs from the file server's, in {format_names(names, 3)}."
        yield Finding("error", "sync", problem, f"Run {sync}, and restart the daemon.")


def _formulas(served: Iterable[set[str]], systems: list[str], on_master: bool) -> Iterator[Finding]:
    names = set[str]().union(*served)
    paths = {one: one.replace(".", "/") for one in ["estate", *systems]}
    if lacking := [one for one, path in paths.items() if not {f"{path}.sls", f"{path}/init.sls"} & names]:
        yield Finding(
            "warning" if on_master else "error",
            "sls",
            f"The file server has no SLS {', '.join(lacking)}.",
            "Add to the master's file_roots the states folder of the clone, or what "
            "python -m saltext_estate prints.",
        )


def _is_from_pip() -> bool:
    return any(importlib.metadata.distributions(name="saltext-estate"))


def against_file_server(opts: Mapping[str, Any], systems: list[str], on_master: bool) -> Iterator[Finding]:
    """``systems`` are those whose formulas are needed."""
    synced, sync = _synced(opts), "salt-run saltutil.sync_all" if on_master else "saltutil.sync_all"
    if synced and _is_from_pip():
        yield Finding(
            "warning",
            "pip_and_sync",
            "The pack is installed by pip and also synced, so an upgrade of one mixes two versions.",
            f"Run salt-pip uninstall saltext-estate, or take the clone out of file_roots and run {sync}.",
        )
    if not synced and not systems:
        return
    try:
        with salt.fileclient.get_file_client(dict(opts)) as client:
            envs = [opts["saltenv"]] if opts.get("saltenv") else client.envs()
            served = {env: set(client.file_list(env)) for env in envs}
            yield from _stale(client, served, synced, sync) if synced else ()
            yield from _formulas(served.values(), systems, on_master) if systems else ()
    except salt.exceptions.SaltException as err:
        yield Finding(
            "error", "file_server", f"The file server cannot be read: {err}", "See the master's log."
        )


def changed_since(moment: float, files: Iterable[Path]) -> bool:
    """A time in the future comes from another machine's clock."""
    return any(not path.exists() or moment < path.stat().st_mtime <= time.time() for path in files)


def library_files() -> Iterator[Path]:
    return _LOADED.rglob("*.py")


def in_memory() -> Iterator[Finding]:
    modules = [one for name, one in list(sys.modules.items()) if name.partition(".")[0] == "saltext_estate"]
    files = [Path(file) for one in modules if (file := getattr(one, "__file__", None))]
    if changed_since(getattr(saltext_estate, "LOADED_AT", 0), files):  # one without it is older
        problem = "This daemon runs an older library than is on its disk."
        yield Finding(
            "error", "restart", problem, "Restart it. A sync or a refresh does not reload the library."
        )
