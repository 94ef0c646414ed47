"""Checks that the copies of the pack agree: the file server's, the synced one, pip's and the loaded one."""

from __future__ import annotations

import importlib.metadata
import logging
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
from saltext_estate.core.errors import log_failure

from .findings import Finding

log = logging.getLogger(__name__)

_SERVED_LIBRARY_PREFIX = "_utils/saltext_estate/"
_LOADER_FOLDERS = ("modules", "output", "pillar", "proxy", "runners", "states")
_LOADED_LIBRARY_FOLDER = Path(saltext_estate.__file__).parent


def _find_synced_files(opts: Mapping[str, Any]) -> dict[str, Path]:
    """Return the pack's files under ``extension_modules``, keyed by their names on the file server."""
    root = Path(opts["extension_modules"])
    paths = list((root / _SERVED_LIBRARY_PREFIX.removeprefix("_")).rglob("*.py"))
    for folder in _LOADER_FOLDERS:
        # The user's own modules are synced to these folders too.
        paths += [
            path for path in (root / folder).glob("*.py") if b"import saltext_estate\n" in path.read_bytes()
        ]
    return {f"_{path.relative_to(root)}": path for path in paths}


def _differing_files(
    client: Any, saltenv: str, served_names: set[str], synced_files: Mapping[str, Path]
) -> list[str]:
    """Return the pack's files that only one side has, or whose content differs."""
    served_library = {
        name for name in served_names if name.startswith(_SERVED_LIBRARY_PREFIX) and name.endswith(".py")
    }
    common_names = served_names & set(synced_files)
    differing = (served_library | set(synced_files)) - common_names
    for name in common_names:
        served_hash = client.hash_file(f"salt://{name}", saltenv)
        if not served_hash:
            differing.add(name)
            continue
        synced_digest = salt.utils.hashutils.get_hash(str(synced_files[name]), served_hash["hash_type"])
        if synced_digest != salt.utils.data.decode(served_hash)["hsum"]:  # gitfs may return bytes
            differing.add(name)
    log.debug("%d synced files differ from saltenv %s", len(differing), saltenv)
    return sorted(name.removeprefix(_SERVED_LIBRARY_PREFIX) for name in differing)


def _check_synced_copy(
    client: Any, names_by_saltenv: Mapping[str, set[str]], synced_files: Mapping[str, Path], sync_command: str
) -> Iterator[Finding]:
    """Salt does not record which saltenv it synced from, so the copy is current if it equals any of them."""
    differences = [
        _differing_files(client, saltenv, names, synced_files)
        for saltenv, names in names_by_saltenv.items()
        if f"{_SERVED_LIBRARY_PREFIX}__init__.py" in names
    ]
    if not differences:
        problem = "The pack was synced, but the file server no longer has it, so the next sync removes it."
        yield Finding("error", "sync", problem, "Put the clone in file_roots, or install by pip and sync.")
        return
    fewest_differences = min(differences, key=len)
    if fewest_differences:
        problem = f"The synced pack differs from the file server's, in {format_names(fewest_differences, 3)}."
        yield Finding("error", "sync", problem, f"Run {sync_command}, and restart the daemon.")


def _check_formulas(served_names: set[str], systems: list[str], on_master: bool) -> Iterator[Finding]:
    paths_by_sls = {sls: sls.replace(".", "/") for sls in ["estate", *systems]}
    missing = [
        sls for sls, path in paths_by_sls.items() if not {f"{path}.sls", f"{path}/init.sls"} & served_names
    ]
    if missing:
        yield Finding(
            "warning" if on_master else "error",
            "sls",
            f"The file server has no SLS {', '.join(missing)}.",
            "Add to the master's file_roots the states folder of the clone, or what "
            "python -m saltext_estate prints.",
        )


def _is_installed_by_pip() -> bool:
    return any(importlib.metadata.distributions(name="saltext-estate"))


def check_against_file_server(
    opts: Mapping[str, Any], systems: list[str], on_master: bool
) -> Iterator[Finding]:
    """Check that a synced pack is current and the only copy, and that ``systems`` have their SLS served."""
    synced_files = _find_synced_files(opts)
    sync_command = "salt-run saltutil.sync_all" if on_master else "saltutil.sync_all"
    if synced_files and _is_installed_by_pip():
        yield Finding(
            "warning",
            "pip_and_sync",
            "The pack is installed by pip and also synced, so an upgrade of one mixes two versions.",
            "Run salt-pip uninstall saltext-estate, or take the clone out of file_roots and run "
            f"{sync_command}.",
        )
    if not synced_files and not systems:
        return
    try:
        with salt.fileclient.get_file_client(dict(opts)) as client:
            saltenvs = [opts["saltenv"]] if opts.get("saltenv") else client.envs()
            names_by_saltenv = {saltenv: set(client.file_list(saltenv)) for saltenv in saltenvs}
            if synced_files:
                yield from _check_synced_copy(client, names_by_saltenv, synced_files, sync_command)
            if systems:
                yield from _check_formulas(set[str]().union(*names_by_saltenv.values()), systems, on_master)
    except salt.exceptions.SaltException as error:
        log_failure(error)
        problem = f"The file server cannot be read: {error}"
        yield Finding("error", "file_server", problem, "See the master's log.")


def any_changed_since(timestamp: float, paths: Iterable[Path]) -> bool:
    """
    Return whether any of the files has been deleted, or modified after ``timestamp``.

    A time in the future comes from another machine's clock, and does not count.
    """
    return any(not path.exists() or timestamp < path.stat().st_mtime <= time.time() for path in paths)


def library_files() -> Iterator[Path]:
    """Yield the Python files of the library that this process has imported."""
    return _LOADED_LIBRARY_FOLDER.rglob("*.py")


def check_loaded_library() -> Iterator[Finding]:
    """Check that no module in this daemon's memory has changed on disk since the library was imported."""
    paths = []
    for name, module in list(sys.modules.items()):
        module_file = name.partition(".")[0] == "saltext_estate" and getattr(module, "__file__", None)
        if module_file:
            paths.append(Path(module_file))
    if any_changed_since(saltext_estate.LOADED_AT, paths):
        problem = "This daemon runs an older library than is on its disk."
        advice = "Restart it. A sync or a refresh does not reload the library."
        yield Finding("error", "restart", problem, advice)
