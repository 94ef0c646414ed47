"""Writes what a system holds as a pillar file. None of its text can become Jinja, or another YAML type."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import yaml

from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import file_io

# A character of a Jinja delimiter, or of the line comment "##" that many masters define in jinja_env.
_JINJA_DELIMITER = re.compile(r"\{(?=[{%#])|(?<=[}%#])\}|(?<=#)#")
# A word or a path that YAML reads as text without quotes.
_PLAIN_KEY = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)$)[A-Za-z/][\w/.|@+-]*", re.ASCII)


class QuotedValue(str):
    """Marks a string as a value rather than a key, for ``_QuotingDumper``."""

    __slots__ = ()


class _QuotingDumper(yaml.SafeDumper):
    """Quotes every value, and each key that is not a plain word or path, so that YAML guesses no type."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style: str | None = '"'
        if not isinstance(text, QuotedValue):
            style = None if _PLAIN_KEY.fullmatch(text) else '"'
        elif "\n" in text and text.replace("\n", "").isprintable() and not _JINJA_DELIMITER.search(text):
            style = "|"
        return self.represent_scalar("tag:yaml.org,2002:str", str(text), style)


_QuotingDumper.add_representer(QuotedValue, _QuotingDumper.represent_text)
_QuotingDumper.add_representer(str, _QuotingDumper.represent_text)


def format_sls(runner: str, data: dict[str, Any]) -> str:
    """Return YAML that Jinja leaves unchanged. Delimiters occur only in quoted text, where escapes work."""
    text = yaml.dump(data, Dumper=_QuotingDumper, sort_keys=False, allow_unicode=True, width=2**30)
    # After an editor's byte order mark, Salt ignores the first line and runs Jinja after all.
    header = f"#!yaml\n# Written by {runner}. To use Jinja here, remove the line above.\n"
    return header + _JINJA_DELIMITER.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def write_sls(path: Path, text: str, test: bool) -> dict[str, str]:
    """Create the file and return its status. If it exists and differs, write ``.new`` and raise."""
    try:
        existing_content = path.read_bytes()
    except FileNotFoundError:
        if not test:
            file_io.write_atomic(path, text.encode(), 0o644)
        return {"status": "new"}
    except OSError as error:
        raise EstateError(f"{path} cannot be read: {error.strerror}.") from error
    if existing_content == text.encode():
        return {"status": "unchanged"}
    new_path = path.with_name(f"{path.name}.new")
    if not test:
        file_io.write_atomic(new_path, text.encode(), 0o644)
    raise EstateError(
        f"{path} differs and is left as it is. The new pillar {'would go to' if test else 'is in'} "
        f"{new_path.name}: merge the two files, or replace the old one."
    )
