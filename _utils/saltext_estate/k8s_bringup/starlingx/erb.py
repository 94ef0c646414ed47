"""As much of ERB as Puppet's lighttpd templates use: variables, and conditions on them."""

from __future__ import annotations

import re
from collections.abc import Mapping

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


def render(template: str, values: Mapping[str, str]) -> str:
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
