"""Load the image archives in ``docker_images_archive_source`` into the container runtime."""

from __future__ import annotations

import json
import logging
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from saltext_estate.core.config.file_sources import SALT_PREFIX
from saltext_estate.core.errors import EstateError, InputError, log_failure
from saltext_estate.core.host import commands
from saltext_estate.core.plan import enforcement
from saltext_estate.core.plan.changes import Action, describe_change
from saltext_estate.core.plan.recorder import Recorder

from .context import Host

log = logging.getLogger(__name__)

# The kubelet sees no other namespace of containerd.
_CTR_IMAGES = ("ctr", "--namespace=k8s.io", "images")
_LIST_COMMANDS = {
    "containerd": (*_CTR_IMAGES, "list", "--quiet"),
    "docker": ("docker", "image", "ls", "--format={{.Repository}}:{{.Tag}}"),
}
_LOAD_COMMANDS = {"containerd": (*_CTR_IMAGES, "import"), "docker": ("docker", "load", "--input")}
_PARALLEL_LOADS = 3


def loader_program(host: Host) -> str:
    """Return the program that loads archives into this host's runtime."""
    return _LOAD_COMMANDS[host.config.container_runtime][0]


def list_archives(host: Host) -> list[str]:
    """Return the archives in the declared folder. Raises InputError if a folder is declared and has none."""
    folder = host.config.docker_images_archive_source
    archives = host.sources.list_files(folder, ".tar") if folder else []
    if folder and not archives:
        raise InputError(f"{folder} holds no *.tar file.")
    return archives


def _short_name(name: str) -> str:
    return name.removeprefix("docker.io/").removeprefix("library/")


def read_image_names(path: Path) -> list[str]:
    """Return the names of the images in an OCI archive, or in one that ``docker save`` made."""
    with suppress(tarfile.TarError, EOFError, ValueError, LookupError, TypeError, AttributeError):
        with tarfile.open(path) as archive:
            oci_index = _read_json_member(archive, "index.json")
            docker_images = _read_json_member(archive, "manifest.json")
        oci_images = oci_index["manifests"] if oci_index else []
        names = [image.get("annotations", {}).get("io.containerd.image.name") for image in oci_images]
        names += [tag for image in docker_images or () for tag in image.get("RepoTags") or ()]
        if oci_images or docker_images:
            return sorted({_short_name(name) for name in names if name})
    raise InputError(f"{path} is not an image archive, or is cut short.")


def _read_json_member(archive: tarfile.TarFile, name: str) -> Any:
    """Return a JSON file of the archive, or None. Listing all members also detects a truncated archive."""
    member = next((entry for entry in archive.getmembers() if entry.name.removeprefix("./") == name), None)
    file = archive.extractfile(member) if member else None
    return json.load(file) if file else None


def _list_runtime_images(host: Host) -> set[str]:
    return set(map(_short_name, commands.run(_LIST_COMMANDS[host.config.container_runtime]).stdout.split()))


def archives_to_load(host: Host, runtime_images: set[str] | None = None) -> dict[str, str]:
    """
    Return the change stamp of each archive that is new or changed since it was loaded.

    With ``runtime_images``, an archive also counts if the runtime has lost one of its images.
    """
    loaded = host.record.get("images", {})
    stamps = {source: host.sources.change_stamp(source) for source in list_archives(host)}
    return {
        source: stamp
        for source, stamp in stamps.items()
        if loaded.get(source, {}).get("stamp") != stamp
        or (runtime_images is not None and not runtime_images.issuperset(loaded[source]["names"]))
    }


def load(host: Host, recorder: Recorder) -> None:
    """Load each archive that needs it. If one fails, the others are still loaded and recorded."""
    if not host.config.docker_images_archive_source:
        return
    try:
        runtime_images = _list_runtime_images(host)
    except EstateError as error:
        if not recorder.dry_run:
            raise
        log_failure(error)  # a dry run has not started the runtime
        runtime_images = set()
    stamps = archives_to_load(host, runtime_images)
    log.debug("The runtime has %d images; archives to load: %s", len(runtime_images), list(stamps))
    changes = {
        source: recorder.describe(
            Action.CREATE, "archive", source, {"": describe_change(None, "loaded")}, desired={"stamp": stamp}
        )
        for source, stamp in stamps.items()
    }
    if recorder.dry_run:
        recorder.apply_all(changes.values())
        return
    enforcement.require_planned(changes.values(), "No archive was loaded.")
    with ThreadPoolExecutor(_PARALLEL_LOADS) as pool:
        futures = {
            source: pool.submit(_load_archive, host, source, _fetch(host, source)) for source in stamps
        }
    for source, future in futures.items():
        if not future.exception():
            entry = {"stamp": stamps[source], "names": future.result()}
            host.record.put(images={**host.record.get("images", {}), source: entry})
            recorder.apply(changes[source])
    for future in futures.values():
        future.result()  # raises the first failure
    still_missing = archives_to_load(host, _list_runtime_images(host))
    if still_missing:
        raise EstateError(
            f"The runtime does not list the images of {', '.join(still_missing)} after loading them."
        )


def _fetch(host: Host, source: str) -> Path:
    """Return an archive's local path. A download gets a prefixed name, since it is deleted afterwards."""
    folder = Path(host.config.images_dir or host.scratch_dir)
    return host.sources.local_path(source, folder / f".k8s-bringup-{source.rpartition('/')[2]}")


def _load_archive(host: Host, source: str, path: Path) -> list[str]:
    """Load one archive, delete it if it was downloaded, and return the names of its images."""
    try:
        names = read_image_names(path)
        commands.run([*_LOAD_COMMANDS[host.config.container_runtime], path], host.config.timeouts.images)
    except InputError as error:
        raise InputError(str(error).replace(str(path), source)) from error
    except EstateError as error:
        raise EstateError(f"{source}: {error}") from error
    finally:
        if source.startswith(SALT_PREFIX):
            with suppress(OSError):
                path.unlink()
    return names


def missing_images(host: Host, names: list[str]) -> list[str]:
    """Return those of the named images that the runtime does not have."""
    runtime_images = _list_runtime_images(host)
    return [name for name in names if _short_name(name) not in runtime_images]
