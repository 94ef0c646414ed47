"""lighttpd's configuration before the unlock, from the templates that Puppet fills in after it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ...core.edits import text_of
from ...core.errors import InputError
from ..networks import Addresses
from . import erb

UNIT = "lighttpd.service"

_FOLDER = Path("/usr/share/puppet/modules/openstack/templates")
TEMPLATES = (_FOLDER / "lighttpd.conf.erb", _FOLDER / "lighttpd-inc.conf.erb")


class Setup(NamedTuple):
    root: Path
    port: int
    files: dict[Path, str]


def setup(addresses: Addresses, templates: Mapping[Path, str] | None = None) -> Setup:
    """The releases that moved the server's root to /var/www also serve on another port."""
    templates = templates or {path: text_of(path) for path in TEMPLATES}
    moved = re.search(r'(?m)^server\.chroot\s*=\s*"/var/www/?"', templates[TEMPLATES[0]])
    root, port = ("/var/www", 8080) if moved else ("/www", 80)
    values = {"http_port": str(port)}
    for prefix, name in (("mgmt", "management"), ("pxeboot", "pxeboot")):
        network, _, length = addresses[name]["subnet"].partition("/")
        values |= {f"{prefix}_subnet_network": network, f"{prefix}_subnet_prefixlen": length}
    files = {}
    for path, text in templates.items():
        try:
            files[Path("/etc/lighttpd", path.stem)] = erb.render(text, values)
        except ValueError as err:
            raise InputError(f"{path}: k8s_bringup does not know this release's template. It {err}") from None
    return Setup(Path(root), port, files)
