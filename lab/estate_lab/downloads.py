"""Downloads real programs into the lab's cache, once. Nothing is installed on the machine itself."""

from __future__ import annotations

import asyncio
import hashlib
import logging
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import filelock

from estate_lab.hosts.image import cache_dir
from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import commands

log = logging.getLogger(__name__)


def build_cached(name: str, inputs: object, build: Callable[[Path], None]) -> Path:
    """
    Return a folder of the cache, calling ``build`` to fill it if it does not exist yet.

    The folder's name includes a digest of ``inputs``, so different inputs cause a new build. It gets that
    name only after ``build`` has succeeded, so a half-built folder is never used.
    """
    folder = cache_dir() / f"{name}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:8]}"
    cache_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock"), timeout=1800):
        if not folder.is_dir():
            log.debug("Building %s, which is not in the cache", folder)
            build_dir = folder.with_suffix(".draft")
            shutil.rmtree(build_dir, ignore_errors=True)
            build_dir.mkdir()
            build(build_dir)
            # As overlay layers, these folders set the modes of a host's folders, so the umask must not count.
            commands.run(["chmod", "-R", "u=rwX,go=rX", build_dir])
            build_dir.rename(folder)
    return folder


def unpack_debian_packages(packages: Sequence[str], work_dir: Path) -> None:
    """Unpack packages from the machine's apt mirror into ``work_dir / "debian"``."""
    commands.run(["env", f"--chdir={work_dir}", "apt-get", "download", *packages], 900)
    for package in work_dir.glob("*.deb"):
        commands.run(["dpkg-deb", "-x", package, work_dir / "debian"], 300)


def install_from_conda(packages: Sequence[str], work_dir: Path) -> None:
    """Install packages from conda-forge into ``work_dir / "conda"``."""
    import rattler  # slow to load, and needed only for the first run

    async def install() -> None:
        gateway = rattler.Gateway(cache_dir=work_dir / "index")
        virtual_packages = rattler.VirtualPackage.detect()
        records = await rattler.solve(
            ["conda-forge"], packages, gateway=gateway, virtual_packages=virtual_packages
        )
        await rattler.install(
            records, work_dir / "conda", cache_dir=work_dir / "packages", show_progress=False
        )

    log.debug("Installing %s from conda-forge into %s", ", ".join(packages), work_dir)
    try:
        asyncio.run(install())
    except Exception as error:  # rattler's errors share no narrower base class
        raise EstateError(f"{packages[0]} could not be installed from conda-forge: {error}") from error
