"""
Render lighttpd's configuration before the unlock, from the ERB templates that Puppet fills in after it.

Only as much of ERB is understood as those templates use: variables, and conditions on them.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from saltext_estate.core.errors import InputError
from saltext_estate.core.plan.file_changes import read_or_empty
from saltext_estate.k8s_bringup.config.networks import Addresses

UNIT = "lighttpd.service"

_TEMPLATES_DIR = Path("/usr/share/puppet/modules/openstack/templates")
TEMPLATES = (_TEMPLATES_DIR / "lighttpd.conf.erb", _TEMPLATES_DIR / "lighttpd-inc.conf.erb")

# A statement that is alone on its line is matched with the whole line, which is then dropped.
_ERB_TAG = re.compile(r"(?m)(^[ \t]*<%[^=](?:(?!%>).)*%>[ \t]*\n|<%.*?%>)")
_ERB_CONDITION = re.compile(r"(if|unless) +@(\w+)(\.nil\?)?")


class ServerConfig(NamedTuple):
    """lighttpd's root folder, its port, and the text of each of its configuration files."""

    root: Path
    port: int
    files: dict[Path, str]


def render_config(addresses: Addresses, templates: Mapping[Path, str] | None = None) -> ServerConfig:
    """Render this host's templates. The releases whose server root is ``/var/www`` also use another port."""
    templates = templates or {path: read_or_empty(path) for path in TEMPLATES}
    uses_var_www = re.search(r'(?m)^server\.chroot\s*=\s*"/var/www/?"', templates[TEMPLATES[0]])
    root = "/var/www" if uses_var_www else "/www"
    port = 8080 if uses_var_www else 80
    variables = {"http_port": str(port)}
    for prefix, name in (("mgmt", "management"), ("pxeboot", "pxeboot")):
        network, _, length = addresses[name]["subnet"].partition("/")
        variables |= {f"{prefix}_subnet_network": network, f"{prefix}_subnet_prefixlen": length}
    files = {}
    for path, text in templates.items():
        try:
            files[Path("/etc/lighttpd", path.stem)] = render_erb(text, variables)
        except ValueError as error:
            raise InputError(
                f"{path}: k8s_bringup cannot render this release's template. It {error}"
            ) from error
    return ServerConfig(Path(root), port, files)


def _evaluate_condition(code: str, variables: Mapping[str, str]) -> bool:
    match = _ERB_CONDITION.fullmatch(code)
    if not match:
        raise ValueError(f"has <% {code} %>, which is not a plain condition.")
    keyword, name, nil_test = match.groups()
    is_true = (name in variables) != bool(nil_test)
    return is_true == (keyword == "if")


def _evaluate_variable(code: str, variables: Mapping[str, str]) -> str:
    if not code.startswith("@") or code[1:] not in variables:
        raise ValueError(f"has <%= {code} %>, which has no value.")
    return variables[code[1:]]


def render_erb(template: str, variables: Mapping[str, str]) -> str:
    """
    Render an ERB template, in which any other variable is nil.

    Raises ValueError for a tag that is not understood, unless it is in a branch that is not taken.
    """
    output = []
    open_branches: list[bool] = []  # whether each enclosing branch is taken
    for index, piece in enumerate(_ERB_TAG.split(template)):
        code = piece.strip()[2:-2].strip("-").strip()
        is_active = all(open_branches)
        if index % 2 == 0:  # text between tags
            output.append(piece if is_active else "")
        elif code.startswith("="):
            output.append(_evaluate_variable(code[1:].strip(), variables) if is_active else "")
        elif code in ("else", "end"):
            if not open_branches:
                raise ValueError(f"has <% {code} %> with no condition before it.")
            was_taken = open_branches.pop()
            if code == "else":
                open_branches.append(not was_taken)
        elif is_active or code.startswith(("if ", "unless ")):
            open_branches.append(is_active and _evaluate_condition(code, variables))
    if open_branches:
        raise ValueError("has a condition with no <% end %>.")
    return "".join(output)
