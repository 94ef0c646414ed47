"""Gets a firmware image onto a device, whole and with room to install it."""

from __future__ import annotations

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

IMAGE_FOLDER = "/var/sw"

_GB = 10**9
_LARGEST = 8 * 2**30
_hashing = threading.Lock()


@lru_cache(maxsize=32)
def _sha256(path: Path, *stamp: int) -> str:
    return file_io.sha256_of_file(path)


def check_image(wanted: Firmware, image: Path) -> None:
    """An image is large, so the devices that share one share its reading too."""
    file_io.check_regular_file(image, f"pillar nodegrid:firmware:image: {wanted.image}", _LARGEST)
    stat = image.stat()
    with _hashing:
        found = _sha256(image, stat.st_size, stat.st_ctime_ns)
    if found != wanted.sha256:
        raise InputError(
            f"pillar nodegrid:firmware:sha256: {wanted.image} has the checksum {found}. "
            "Download the image again, or correct the key."
        )


class StagedImages(NamedTuple):
    """What the device's folder of images holds."""

    staged: bool
    leftovers: list[str]  # of interrupted copies, and a damaged file of the image's name


def inspect_images(connection: Connection, wanted: Firmware, image: Path) -> StagedImages:
    """Changes nothing. Raises if there is too little space."""
    names = transfer.run_in_shell(connection, ["ls", "-1A", IMAGE_FOLDER]).split()
    there = wanted.file_name in names
    staged = (
        there and transfer.remote_sha256(connection, f"{IMAGE_FOLDER}/{wanted.file_name}") == wanted.sha256
    )
    waste = [name for name in names if transfer.PARTIAL_FILE.fullmatch(name)]
    if there and not staged:
        waste.append(wanted.file_name)
    leftovers = [f"{IMAGE_FOLDER}/{name}" for name in waste]
    free = _number(connection, ["df", "-Pk", IMAGE_FOLDER], r"(\d+) +\d+% ") * 1024
    free += sum(_number(connection, ["wc", "-c", path], r"^ *(\d+) ") for path in leftovers)
    needed = wanted.spare_gb * _GB + (0 if staged else image.stat().st_size)
    if free < needed:
        raise EstateError(
            f"{connection.get_session().endpoint}: {IMAGE_FOLDER} has {free / _GB:.2f} GB free, and the upgrade needs "
            f"{needed / _GB:.2f} GB. Delete old images or logs there."
        )
    return StagedImages(staged, leftovers)


def _number(connection: Connection, argv: list[str], pattern: str) -> int:
    if found := re.search(pattern, transfer.run_in_shell(connection, argv), re.M):
        return int(found[1])
    raise DeviceError(f"{connection.get_session().endpoint}: the output of {argv[0]} was not understood.")


def stage_image(connection: Connection, wanted: Firmware, image: Path, say: Callable[[str], None]) -> bool:
    """Returns whether the image had to be copied."""
    shelf = inspect_images(connection, wanted, image)
    for path in shelf.leftovers:
        transfer.run_in_shell(connection, ["rm", "-f", "--", path])
    if not shelf.staged:
        say(f"copying {wanted.file_name}")
        transfer.copy_file(connection, image, IMAGE_FOLDER, wanted.sha256)
    return not shelf.staged
