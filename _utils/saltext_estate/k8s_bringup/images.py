"""Loads image archives into the container runtime."""

from __future__ import annotations

import json
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..core import commands
from ..core.edits import Edits
from ..core.errors import EstateError, InputError
from ..core.sources import SALT
from .host import Host

# The kubelet sees no other namespace of containerd.
_CTR = ("ctr", "--namespace=k8s.io", "images")
_LIST = {
    "containerd": (*_CTR, "list", "--quiet"),
    "docker": ("docker", "image", "ls", "--format={{.Repository}}:{{.Tag}}"),
}
_LOAD = {"containerd": (*_CTR, "import"), "docker": ("docker", "load", "--input")}
_AT_ONCE = 3


def program(host: Host) -> str:
    return _LOAD[host.wanted.container_runtime][0]


def archives(host: Host) -> list[str]:
    folder = host.wanted.docker_images_archive_source
    found = host.sources.listing(folder, ".tar") if folder else []
    if folder and not found:
        raise InputError(f"{folder} holds no *.tar file.")
    return found


def _short(name: str) -> str:
    return name.removeprefix("docker.io/").removeprefix("library/")


def names_in(path: Path) -> list[str]:
    """From the index of an OCI archive, or the manifest of one that ``docker save`` made."""
    with suppress(tarfile.TarError, EOFError, ValueError, LookupError, TypeError, AttributeError):
        with tarfile.open(path) as archive:
            index, legacy = (_document(archive, name) for name in ("index.json", "manifest.json"))
        listed = index["manifests"] if index else []
        found = [one.get("annotations", {}).get("io.containerd.image.name") for one in listed]
        found += [tag for one in legacy or () for tag in one.get("RepoTags") or ()]
        if listed or legacy:
            return sorted({_short(name) for name in found if name})
    raise InputError(f"{path} is not an image archive, or is cut short.")


def _document(archive: tarfile.TarFile, name: str) -> Any:
    """Listing all members also finds an end that is missing."""
    member = next((one for one in archive.getmembers() if one.name.removeprefix("./") == name), None)
    return json.load(file) if member and (file := archive.extractfile(member)) else None


def _present(host: Host) -> set[str]:
    return set(map(_short, commands.run(_LIST[host.wanted.container_runtime]).out.split()))


def due(host: Host, present: set[str] | None = None) -> dict[str, str]:
    """The archives that have changed, or whose images are no longer ``present``, with their stamps."""
    loaded, stamps = host.record.get("images", {}), {one: host.sources.stamp(one) for one in archives(host)}
    return {
        source: stamp
        for source, stamp in stamps.items()
        if loaded.get(source, {}).get("stamp") != stamp
        or (present is not None and not present.issuperset(loaded[source]["names"]))
    }


def load(host: Host, edits: Edits) -> None:
    if not host.wanted.docker_images_archive_source:
        return
    try:
        present = _present(host)
    except EstateError:
        if not edits.test:  # a dry run has not started the runtime
            raise
        present = set()
    stamps = due(host, present)
    if edits.test:
        for source in stamps:
            edits.do(source, None, "loaded")
        return
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        jobs = {source: pool.submit(_load, host, source, _fetch(host, source)) for source in stamps}
    for source, job in jobs.items():
        if not job.exception():
            loaded = {"stamp": stamps[source], "names": job.result()}
            host.record.put(images={**host.record.get("images", {}), source: loaded})
            edits.do(source, None, "loaded")
    for job in jobs.values():
        job.result()
    if unlisted := due(host, _present(host)):
        raise EstateError(
            f"The runtime does not list the images of {', '.join(unlisted)} after loading them."
        )


def _fetch(host: Host, source: str) -> Path:
    """Under a name of our own, since it is deleted again."""
    folder = Path(host.wanted.images_dir or host.scratch)
    return host.sources.path(source, folder / f".k8s-bringup-{source.rpartition('/')[2]}")


def _load(host: Host, source: str, path: Path) -> list[str]:
    try:
        names = names_in(path)
        commands.run([*_LOAD[host.wanted.container_runtime], path], host.wanted.timeouts.images)
    except InputError as err:
        raise InputError(str(err).replace(str(path), source)) from None
    except EstateError as err:
        raise EstateError(f"{source}: {err}") from None
    finally:
        if source.startswith(SALT):
            with suppress(OSError):
                path.unlink()
    return names


def lacking(host: Host, names: list[str]) -> list[str]:
    present = _present(host)
    return [name for name in names if _short(name) not in present]
