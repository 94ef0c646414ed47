"""Loads image archives into the container runtime."""

from __future__ import annotations

import json
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from saltext_estate.core.config.file_sources import SALT_PREFIX
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import commands
from saltext_estate.core.plan.edits import Edits

from .context import Host

# The kubelet sees no other namespace of containerd.
_CTR = ("ctr", "--namespace=k8s.io", "images")
_LIST = {
    "containerd": (*_CTR, "list", "--quiet"),
    "docker": ("docker", "image", "ls", "--format={{.Repository}}:{{.Tag}}"),
}
_LOAD = {"containerd": (*_CTR, "import"), "docker": ("docker", "load", "--input")}
_AT_ONCE = 3


def loader_program(host: Host) -> str:
    return _LOAD[host.config.container_runtime][0]


def list_archives(host: Host) -> list[str]:
    folder = host.config.docker_images_archive_source
    found = host.sources.list_files(folder, ".tar") if folder else []
    if folder and not found:
        raise InputError(f"{folder} holds no *.tar file.")
    return found


def _short(name: str) -> str:
    return name.removeprefix("docker.io/").removeprefix("library/")


def read_image_names(path: Path) -> list[str]:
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
    return set(map(_short, commands.run(_LIST[host.config.container_runtime]).stdout.split()))


def archives_to_load(host: Host, present: set[str] | None = None) -> dict[str, str]:
    """The archives that have changed, or whose images are no longer ``present``, with their stamps."""
    loaded, stamps = (
        host.record.get("images", {}),
        {one: host.sources.change_stamp(one) for one in list_archives(host)},
    )
    return {
        source: stamp
        for source, stamp in stamps.items()
        if loaded.get(source, {}).get("stamp") != stamp
        or (present is not None and not present.issuperset(loaded[source]["names"]))
    }


def load(host: Host, edits: Edits) -> None:
    if not host.config.docker_images_archive_source:
        return
    try:
        present = _present(host)
    except EstateError:
        if not edits.test:  # a dry run has not started the runtime
            raise
        present = set()
    stamps = archives_to_load(host, present)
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
    if unlisted := archives_to_load(host, _present(host)):
        raise EstateError(
            f"The runtime does not list the images of {', '.join(unlisted)} after loading them."
        )


def _fetch(host: Host, source: str) -> Path:
    """Under a name of our own, since it is deleted again."""
    folder = Path(host.config.images_dir or host.scratch_dir)
    return host.sources.local_path(source, folder / f".k8s-bringup-{source.rpartition('/')[2]}")


def _load(host: Host, source: str, path: Path) -> list[str]:
    try:
        names = read_image_names(path)
        commands.run([*_LOAD[host.config.container_runtime], path], host.config.timeouts.images)
    except InputError as err:
        raise InputError(str(err).replace(str(path), source)) from None
    except EstateError as err:
        raise EstateError(f"{source}: {err}") from None
    finally:
        if source.startswith(SALT_PREFIX):
            with suppress(OSError):
                path.unlink()
    return names


def missing_images(host: Host, names: list[str]) -> list[str]:
    present = _present(host)
    return [name for name in names if _short(name) not in present]
