"""The model of pillar ``nodegrid:firmware``."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, Field, model_validator

from saltext_estate.core.config.validation import Model, Seconds, Text, load_or_raise, pattern_validator
from saltext_estate.core.errors import InputError
from saltext_estate.core.runtime.pillar_loader import require_rendered, require_unaltered

Version = Annotated[
    str,
    pattern_validator(r"v?\d+\.\d+\.\d+", "a whole version, such as 6.0.5"),
    AfterValidator(lambda version: version.lstrip("v")),
]
# The name is typed into the device's CLI and shell, and the upgrade form lists only .iso files.
Image = Annotated[
    str,
    pattern_validator(
        r"salt://([^/?\x00-\x1f]+/)*[A-Za-z0-9][A-Za-z0-9_.+-]*\.iso",
        "the salt:// URL of an .iso file whose name has only letters, digits and _ . + -",
    ),
]
Checksum = Annotated[
    str, pattern_validator(r"[0-9A-Fa-f]{64}", "a SHA-256 of 64 hex digits"), AfterValidator(str.lower)
]
SettingPattern = Annotated[
    str, pattern_validator(r"/settings/\S+( \S+)?", "/settings/PATH or /settings/PATH FIELD")
]


class Firmware(Model):
    """The firmware that the device should run."""

    version: Version
    """The version that the image installs."""
    image: Image
    """The image's `salt://` URL."""
    sha256: Checksum
    """The image's checksum, as the vendor publishes it."""
    saltenv: Text = "base"
    """The Salt environment that has the image."""
    allow_downgrade: bool = False
    """Also flash a device that runs a later version. It returns to its settings from the older version."""
    flash_in_highstate: bool = False
    """Let a state flash and reboot the device. Otherwise it reports the upgrade as held."""
    spare_gb: Annotated[float, Field(ge=0, strict=True)] = 5
    """The gigabytes that `/var` must have free besides the image."""
    timeout: Seconds = 3600
    """Seconds for the device to come back on the new version."""
    may_change: list[SettingPattern] = Field(default_factory=list)
    """Settings that the upgrade is known to change or drop: `PATH` or `PATH FIELD`, with `*` for any text."""

    @property
    def file_name(self) -> str:
        """Return the image's name, which it keeps on the device."""
        return self.image.rpartition("/")[2]

    @model_validator(mode="after")
    def _check_version_matches_image(self) -> Firmware:
        versions_in_name = re.findall(r"v(\d+\.\d+\.\d+)", self.file_name)
        if versions_in_name and self.version not in versions_in_name:
            raise ValueError(
                f"version is {self.version}, but the name of the image says {versions_in_name[-1]}."
            )
        return self


def load_firmware(pillar: Mapping[str, Any]) -> Firmware | None:
    """Return pillar ``nodegrid:firmware``, or None if it is not set. Raises ``InputError`` if it is wrong."""
    require_unaltered(pillar, "nodegrid:firmware")
    section = pillar.get("nodegrid")
    if not isinstance(section, Mapping) or section.get("firmware") is None:
        return None
    return load_or_raise(Firmware, section["firmware"], "nodegrid:firmware")


def require_firmware(pillar: Mapping[str, Any]) -> Firmware:
    """Return pillar ``nodegrid:firmware``. Raises ``InputError`` if it is wrong or not set."""
    firmware = load_firmware(require_rendered(pillar))
    if firmware:
        return firmware
    raise InputError("pillar nodegrid:firmware: this key is required, with version, image and sha256.")
