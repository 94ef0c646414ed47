"""The commands that ``estate-lab demo`` shows, and what each must do."""

from __future__ import annotations

import shlex
from collections.abc import Callable

from saltext_estate.core.errors import EstateError

from .nodegrid.device import Device
from .site import Site

# What it shows, the command, and whether it writes to the devices.
STORY = (
    ("Check all pillar before anything is touched", "salt-run estate.validate", False),
    ("The vendor's commands work as before", "salt '*' nodegrid.ping", False),
    ("", "salt '*' nodegrid.cli 'show /settings/license'", False),
    ("", "salt '*' nodegrid.get_system_about", False),
    ("Devices have grains", "salt -G nodegrid:model:NSR grains.get nodegrid", False),
    ("A dry run shows old and new values", "salt '*' state.apply test=True --state-output=changes", False),
    ("The real run", "salt '*' state.apply --state-output=terse", True),
    ("A second run changes nothing", "salt '*' state.apply --state-output=terse", False),
)


def tell(site: Site, devices: dict[str, Device], say: Callable[[str], None]) -> None:
    """The devices are the witnesses: a command that fails, or writes when it should not, ends the demo."""
    for title, command, writes in STORY:
        say(f"\n# {title}\n$ {command}" if title else f"\n$ {command}")
        before = [device.generation for device in devices.values()]
        done = site.run(*shlex.split(command))
        say(done.stdout.rstrip())
        if done.returncode:
            raise EstateError(f"That command exited {done.returncode}.\n{done.stderr}")
        for device, generation in zip(devices.values(), before, strict=True):
            if (device.generation != generation) != writes:
                raise EstateError(f"That command {'did not change' if writes else 'changed'} {device.name}.")
    logins = ", ".join(f"{name} {device.logins}" for name, device in devices.items())
    say(f"\nSSH logins in all: {logins}. A new firewall rule is proved by a second one.")
