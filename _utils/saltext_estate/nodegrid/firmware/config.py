"""The model of pillar ``nodegrid:firmware``."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, Field, model_validator

from saltext_estate.core.config.validation import Model, Seconds, Text, load_or_raise, pattern_validator
from saltext_estate.core.errors import InputError
from saltext_estate.core.runtime.pillar_loader import require_unaltered

Version = Annotated[
    str,
    pattern_validator(r"v?\d+\.\d+\.\d+", "a whole version, such as 6.0.5"),
    AfterValidator(lambda v: v.lstrip("v")),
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
Setting = Annotated[str, pattern_validator(r"/settings/\S+( \S+)?", "/settings/PATH or /settings/PATH FIELD")]


class Firmware(Model):
    """The firmware that the device should run."""

    version: Version
    """The version that the image installs."""
    image: Image
    """The image's `salt://` URL."""
    sha256: Checksum
    """The image's checksum, as the vendor publishes it."""
    saltenv: Text = "base"
    """Where the image is looked for."""
    allow_downgrade: bool = False
    """Also flash a device that runs a later version. It goes back to the settings that it had then."""
    flash_in_highstate: bool = False
    """Let a state flash and reboot the device. Otherwise it reports the upgrade as held."""
    spare_gb: Annotated[float, Field(ge=0, strict=True)] = 5
    """The space that `/var` must have free beyond the image."""
    timeout: Seconds = 3600
    """Seconds for the device to come back on the new version."""
    may_change: list[Setting] = Field(default_factory=list)
    """Settings that the upgrade is known to change or drop: `PATH` or `PATH FIELD`, with `*` for any text."""

    @property
    def file_name(self) -> str:
        return self.image.rpartition("/")[2]

    @model_validator(mode="after")
    def _agrees(self) -> Firmware:
        named = re.findall(r"v(\d+\.\d+\.\d+)", self.file_name)
        if named and self.version not in named:
            raise ValueError(f"version is {self.version}, but the name of the image says {named[-1]}.")
        return self


def load_firmware(pillar: Mapping[str, Any]) -> Firmware | None:
    require_unaltered(pillar, "nodegrid:firmware")
    own = pillar.get("nodegrid")
    if not isinstance(own, Mapping) or own.get("firmware") is None:
        return None
    return load_or_raise(Firmware, own["firmware"], "nodegrid:firmware")


def require_firmware(pillar: Mapping[str, Any]) -> Firmware:
    if wanted := load_firmware(pillar):
        return wanted
    raise InputError("pillar nodegrid:firmware: this key is required, with version, image and sha256.")
