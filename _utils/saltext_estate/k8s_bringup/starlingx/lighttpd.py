"""lighttpd's configuration before the unlock, from the templates that Puppet fills in after it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from saltext_estate.core.errors import InputError
from saltext_estate.core.plan.edits import text_of
from saltext_estate.k8s_bringup.config.networks import Addresses

# As much of ERB as Puppet's lighttpd templates use: variables, and conditions on them.

# A statement that has a line to itself takes the line along.
_TAG = re.compile(r"(?m)(^[ \t]*<%[^=](?:(?!%>).)*%>[ \t]*\n|<%.*?%>)")
_CONDITION = re.compile(r"(if|unless) +@(\w+)(\.nil\?)?")


def _holds(code: str, values: Mapping[str, str]) -> bool:
    if not (found := _CONDITION.fullmatch(code)):
        raise ValueError(f"has <% {code} %>, which is not a plain condition.")
    return ((found[2] in values) != bool(found[3])) == (found[1] == "if")


def _value(code: str, values: Mapping[str, str]) -> str:
    if not code.startswith("@") or code[1:] not in values:
        raise ValueError(f"has <%= {code} %>, which has no value.")
    return values[code[1:]]


def render_erb(template: str, values: Mapping[str, str]) -> str:
    """Other variables are nil. Raises ``ValueError`` for a tag that counts and is not understood."""
    output, branches = [], list[bool]()
    for number, piece in enumerate(_TAG.split(template)):
        code, live = piece.strip()[2:-2].strip("-").strip(), all(branches)
        if number % 2 == 0:
            output.append(piece if live else "")
        elif code.startswith("="):
            output.append(_value(code[1:].strip(), values) if live else "")
        elif code in ("else", "end"):
            if not branches:
                raise ValueError(f"has <% {code} %> with no condition before it.")
            taken = branches.pop()
            if code == "else":
                branches.append(not taken)
        elif live or code.startswith(("if ", "unless ")):
            branches.append(live and _holds(code, values))
    if branches:
        raise ValueError("has a condition with no <% end %>.")
    return "".join(output)


UNIT = "lighttpd.service"

_FOLDER = Path("/usr/share/puppet/modules/openstack/templates")
TEMPLATES = (_FOLDER / "lighttpd.conf.erb", _FOLDER / "lighttpd-inc.conf.erb")


class ServerConfig(NamedTuple):
    root: Path
    port: int
    files: dict[Path, str]


def render_config(addresses: Addresses, templates: Mapping[Path, str] | None = None) -> ServerConfig:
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
            files[Path("/etc/lighttpd", path.stem)] = render_erb(text, values)
        except ValueError as err:
            raise InputError(f"{path}: k8s_bringup does not know this release's template. It {err}") from None
    return ServerConfig(Path(root), port, files)
