"""Copies a firmware image to a device, checking its checksum and that there is room to install it."""

from __future__ import annotations

import logging
import re
import threading
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import file_io
from saltext_estate.nodegrid.errors import DeviceError
from saltext_estate.nodegrid.transport import transfer
from saltext_estate.nodegrid.transport.connection import Connection

from .config import Firmware

log = logging.getLogger(__name__)

IMAGE_FOLDER = "/var/sw"

_GB = 10**9
_MAX_IMAGE_BYTES = 8 * 2**30
_hashing_lock = threading.Lock()


@lru_cache(maxsize=32)
def _cached_sha256(path: Path, *size_and_ctime: int) -> str:
    """Return the file's SHA-256. ``size_and_ctime`` only keys the cache, so a changed file is read again."""
    return file_io.sha256_of_file(path)


def check_image(firmware: Firmware, image: Path) -> None:
    """Raise unless the local image has pillar's checksum. It is read only once for all its devices."""
    file_io.check_regular_file(image, f"pillar nodegrid:firmware:image: {firmware.image}", _MAX_IMAGE_BYTES)
    stat = image.stat()
    with _hashing_lock:
        checksum = _cached_sha256(image, stat.st_size, stat.st_ctime_ns)
    if checksum != firmware.sha256:
        raise InputError(
            f"pillar nodegrid:firmware:sha256: {firmware.image} has the checksum {checksum}. "
            "Download the image again, or correct the key."
        )


class StagedImages(NamedTuple):
    """What the device's image folder holds."""

    staged: bool  # whether the image is there with the right checksum
    leftovers: list[str]  # the paths of interrupted copies, and of a damaged file with the image's name


def inspect_images(connection: Connection, firmware: Firmware, image: Path) -> StagedImages:
    """Return what the device's image folder holds, without changing it. Raises if it lacks the space."""
    names = transfer.run_in_shell(connection, ["ls", "-1A", IMAGE_FOLDER]).split()
    exists = firmware.file_name in names
    is_staged = (
        exists
        and transfer.remote_sha256(connection, f"{IMAGE_FOLDER}/{firmware.file_name}") == firmware.sha256
    )
    leftover_names = [name for name in names if transfer.PARTIAL_FILE.fullmatch(name)]
    if exists and not is_staged:
        leftover_names.append(firmware.file_name)
    leftovers = [f"{IMAGE_FOLDER}/{name}" for name in leftover_names]
    free_bytes = _read_number(connection, ["df", "-Pk", IMAGE_FOLDER], r"(\d+) +\d+% ") * 1024
    free_bytes += sum(_read_number(connection, ["wc", "-c", path], r"^ *(\d+) ") for path in leftovers)
    needed_bytes = firmware.spare_gb * _GB + (0 if is_staged else image.stat().st_size)
    log.debug(
        "%s: %s is %s; %d leftover files; %d bytes free, %d needed",
        connection.config.desired_endpoint,
        firmware.file_name,
        "staged" if is_staged else "not staged",
        len(leftovers),
        free_bytes,
        needed_bytes,
    )
    if free_bytes < needed_bytes:
        raise EstateError(
            f"{connection.get_session().endpoint}: {IMAGE_FOLDER} has {free_bytes / _GB:.2f} GB free, and "
            f"the upgrade needs {needed_bytes / _GB:.2f} GB. Delete old images or logs there."
        )
    return StagedImages(is_staged, leftovers)


def _read_number(connection: Connection, argv: list[str], pattern: str) -> int:
    """Run a program on the device, and return the number that ``pattern`` captures in its output."""
    match = re.search(pattern, transfer.run_in_shell(connection, argv), re.M)
    if match:
        return int(match[1])
    raise DeviceError(f"{connection.get_session().endpoint}: the output of {argv[0]} was not understood.")


def stage_image(
    connection: Connection, firmware: Firmware, image: Path, images: StagedImages, emit: Callable[[str], None]
) -> None:
    """Remove the leftovers among ``images``, and copy the image unless it is staged."""
    for path in images.leftovers:
        transfer.run_in_shell(connection, ["rm", "-f", "--", path])
    if not images.staged:
        emit(f"copying {firmware.file_name}")
        transfer.copy_file(connection, image, IMAGE_FOLDER, firmware.sha256)
