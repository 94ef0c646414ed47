"""The forms that the commands ``save_settings``, ``apply_settings`` and ``software_upgrade`` open."""

from __future__ import annotations

import json
import posixpath
import re

from estate_lab.nodegrid.device import UPGRADE_FREE_BYTES, Device
from estate_lab.nodegrid.settings import migration
from estate_lab.nodegrid.settings.catalog import firmware
from estate_lab.nodegrid.settings.schema import Field, Node, Values, choice, flag, flags, page, when
from estate_lab.nodegrid.settings.tree import Entry, RefusedError

REBOOT_NOTICE = "\nBroadcast message from root:\nThe system is going down for reboot NOW!\n"
IMAGE_MAGIC = b"NODEGRID "  # an emulated image starts with this, followed by the version that it installs


def _file_form(location_field: str, *extra_fields: Field | list[Field]) -> Node:
    """Return a form that asks for a local file or a URL, as ``location_field`` selects."""
    return page(
        choice(location_field, "local_system remote_server"),
        when(f"{location_field} local_system", Field("filename", required=True)),
        when(
            f"{location_field} remote_server",
            [Field("url", required=True), Field("username"), Field("password", secret=True)],
            flag("the_path_in_url_to_be_used_as_absolute_path_name"),
        ),
        *extra_fields,
    )


FORMS = {
    "save_settings": _file_form("destination"),
    "apply_settings": _file_form("from"),
    "software_upgrade": _file_form(
        "image_location",
        flags("format_partitions_before_upgrade force_boot_mode"),
        choice(
            "if_downgrading",
            "restore_configuration_saved_on_version_upgrade apply_factory_default_configuration",
        ),
    ),
}
# The commands that submit each form.
SUBMIT_COMMANDS = {
    "save_settings": ("commit", "save"),
    "apply_settings": ("apply",),
    "software_upgrade": ("commit", "upgrade"),
}


def _read_file(device: Device, values: Values, folder: str) -> bytes:
    """Return the content of the file that a form names. A local name is relative to ``folder``."""
    if "remote_server" in values.values():
        if values["url"] not in device.remote_files:
            raise RefusedError("download failed", "url")
        return device.remote_files[values["url"]]
    file = device.file(posixpath.join(folder, values["filename"]))
    if not file.is_file():
        raise RefusedError("no such file", "filename")
    return file.read_bytes()


def save_settings(device: Device, values: Values) -> str:
    """Write all settings to a local or remote file. The format is the emulator's own."""
    pages = {path: entry.values for path, entry in device.tree.walk("")}
    data = json.dumps({"version": device.version, "pages": pages}).encode()
    if values["destination"] == "remote_server":
        device.remote_files[values["url"]] = data
        return ""
    try:
        device.file(posixpath.join("/backup", values["filename"])).write_bytes(data)
    except OSError as error:
        raise RefusedError("cannot be written", "filename") from error
    return ""


def apply_settings(device: Device, values: Values) -> str:
    """Replace all settings with those in a file that ``save_settings`` wrote."""
    try:
        backup = json.loads(_read_file(device, values, "/backup"))
        tree = Entry(firmware.describe_settings(device.model, backup["version"]))
        for path, page_values in backup["pages"].items():
            tree.force(path, page_values)
    except (ValueError, KeyError) as error:
        raise RefusedError("not a backup", "filename") from error
    device.replace(migration.migrate(tree, device.tree.node))
    if not device.quirks.restore_reboots:
        return ""
    device.reboot()
    return REBOOT_NOTICE


def software_upgrade(device: Device, values: Values) -> str:
    """Check the image and the free space, and reboot into the new version."""
    image_match = re.match(IMAGE_MAGIC + rb"(\d+\.\d+\.\d+)", _read_file(device, values, "/var/sw"))
    if not image_match:
        raise RefusedError("not a Nodegrid image", "filename")
    if device.available_bytes < UPGRADE_FREE_BYTES:
        raise RefusedError("not enough free space in /var")
    new_version = image_match[1].decode()
    is_downgrade = [*map(int, new_version.split("."))] < [*map(int, device.version.split("."))]
    resets_settings = is_downgrade and values["if_downgrading"] == "apply_factory_default_configuration"
    device.reboot(
        version=new_version, wipe=resets_settings or values["format_partitions_before_upgrade"] == "yes"
    )
    return REBOOT_NOTICE


# What submitting each form does. An action returns REBOOT_NOTICE if the unit reboots, and otherwise "".
ACTIONS = {action.__name__: action for action in (save_settings, apply_settings, software_upgrade)}
