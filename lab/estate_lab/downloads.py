"""Real programs, unpacked once into the lab's cache. None is installed."""

from __future__ import annotations

import asyncio
import hashlib
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import filelock

from estate_lab.hosts.image import cache_dir
from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import commands


def build_cached(name: str, recipe: object, build: Callable[[Path], None]) -> Path:
    """A folder of the cache that appears only when ``build`` has filled it."""
    folder = cache_dir() / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]}"
    cache_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock"), timeout=1800):
        if not folder.is_dir():
            draft = folder.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            build(draft)
            # Whatever the umask: these folders lend their modes to those of a host.
            commands.run(["chmod", "-R", "u=rwX,go=rX", draft])
            draft.rename(folder)
    return folder


def install_from_conda(packages: Sequence[str], work: Path) -> None:
    """Into ``work / "conda"``."""
    import rattler  # slow to load, and needed only for the first run

    async def install() -> None:
        gateway, machine = rattler.Gateway(cache_dir=work / "index"), rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], packages, gateway=gateway, virtual_packages=machine)
        await rattler.install(records, work / "conda", cache_dir=work / "packages", show_progress=False)

    try:
        asyncio.run(install())
    except Exception as err:  # its errors share no narrower base
        raise EstateError(f"{packages[0]} cannot be had from conda-forge: {err}") from err
