"""The backup, restore and upgrade forms."""

from __future__ import annotations

import json
import posixpath
import re

from estate_lab.nodegrid.device import UPGRADE_SPACE, Device
from estate_lab.nodegrid.settings.catalog import SETTINGS
from estate_lab.nodegrid.settings.schema import Field, Node, Values, choice, flag, flags, page, when
from estate_lab.nodegrid.settings.tree import Entry, RefusedError

GOING_DOWN = "\nBroadcast message from root:\nThe system is going down for reboot NOW!\n"
IMAGE_MAGIC = b"NODEGRID "  # an emulated image is this, then the version that it installs


def _form(selector: str, *more: Field | list[Field]) -> Node:
    return page(
        choice(selector, "local_system remote_server"),
        when(f"{selector} local_system", Field("filename", required=True)),
        when(
            f"{selector} remote_server",
            [Field("url", required=True), Field("username"), Field("password", secret=True)],
            flag("the_path_in_url_to_be_used_as_absolute_path_name"),
        ),
        *more,
    )


FORMS = {
    "save_settings": _form("destination"),
    "apply_settings": _form("from"),
    "software_upgrade": _form(
        "image_location",
        flags("format_partitions_before_upgrade force_boot_mode"),
        choice(
            "if_downgrading",
            "restore_configuration_saved_on_version_upgrade apply_factory_default_configuration",
        ),
    ),
}
SUBMITS = {
    "save_settings": ("commit", "save"),
    "apply_settings": ("apply",),
    "software_upgrade": ("commit", "upgrade"),
}


def _read(device: Device, values: Values, folder: str) -> bytes:
    if "remote_server" in values.values():
        if values["url"] not in device.remote_files:
            raise RefusedError("download failed", "url")
        return device.remote_files[values["url"]]
    file = device.file(posixpath.join(folder, values["filename"]))
    if not file.is_file():
        raise RefusedError("no such file", "filename")
    return file.read_bytes()


def save_settings(device: Device, values: Values) -> str:
    data = json.dumps({path: entry.values for path, entry in device.tree.walk("")}).encode()
    if values["destination"] == "remote_server":
        device.remote_files[values["url"]] = data
        return ""
    try:
        device.file(posixpath.join("/backup", values["filename"])).write_bytes(data)
    except OSError:
        raise RefusedError("cannot be written", "filename") from None
    return ""


def apply_settings(device: Device, values: Values) -> str:
    tree = Entry(SETTINGS)
    try:
        for path, stored in json.loads(_read(device, values, "/backup")).items():
            tree.force(path, stored)
    except ValueError:
        raise RefusedError("not a backup", "filename") from None
    device.replace(tree)
    if not device.quirks.restore_reboots:
        return ""
    device.reboot()
    return GOING_DOWN


def software_upgrade(device: Device, values: Values) -> str:
    image = re.match(IMAGE_MAGIC + rb"(\d+\.\d+\.\d+)", _read(device, values, "/var/sw"))
    if not image:
        raise RefusedError("not a Nodegrid image", "filename")
    if device.available_bytes < UPGRADE_SPACE:
        raise RefusedError("not enough free space in /var")
    new = image[1].decode()
    downgrade = [*map(int, new.split("."))] < [*map(int, device.version.split("."))]
    reset = downgrade and values["if_downgrading"] == "apply_factory_default_configuration"
    device.reboot(version=new, wipe=reset or values["format_partitions_before_upgrade"] == "yes")
    return GOING_DOWN


ACTIONS = {action.__name__: action for action in (save_settings, apply_settings, software_upgrade)}
