"""Parses replacement tags, such as ``{{ .output.net.main.vpc_id | "default" }}``."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from saltext_estate.core.config.diagnostics import did_you_mean

LITERAL = "text"  # the kind of a reference that is a quoted string
_REQUIRED = "required"

_TAG = re.compile(r"\{\{(?:\s*`([^\n]*?)`\s*|([^{}\n]*))\}\}")
_ALTERNATIVE = re.compile(r'\s*(?:"([^"]*)"|([^|"\s]+))\s*(?:\||\Z)')
_PATH_AND_INDEX = re.compile(r"([^\[\]]+)(?:\[([^\[\]]+)\])?")
_SYNONYMS = {"ssm": "output", "gcsm": "output", "ssm-custom": "output-custom", "gcsm-custom": "output-custom"}
# The paths that may follow each kind of tag. Upper case is a placeholder; lower case must match exactly.
# PATH stands for one or more keys.
_FORMS = {
    "output": ["STEP.MODULE.KEY"],
    "optout": ["STEP.MODULE.KEY"],
    "toutput": ["TYPE.KEY"],
    "toptout": ["TYPE.KEY"],
    "output-custom": ["KEY"],
    "tinput": ["TYPE.PATH"],
    "toptin": ["TYPE.PATH"],
    "config": ["FIELD", "FIELD.FIELD"],
    "agent": ["version.STEP.MODULE", "accountId", "region"],
    "tmodule": ["TYPE"],
    "toptmodule": ["TYPE"],
    "tsmodule": ["TYPE"],
    "module": ["name", "source"],
    "step": ["name"],
}


class Reference(NamedTuple):
    """One alternative of a tag. ``.toutput.vpc.ids[0]`` has a kind, two parts and the subscript ``0``."""

    kind: str
    parts: tuple[str, ...]
    subscript: str | None = None

    @property
    def is_optional(self) -> bool:
        """Whether a missing module or output gives an empty value instead of an error."""
        return self.kind in ("optout", "toptout", "toptin", "toptmodule")

    @property
    def is_output(self) -> bool:
        """Whether this refers to an output of a module."""
        return self.kind in ("output", "optout", "toutput", "toptout")


class Tag(NamedTuple):
    """A tag as it was written, and its alternatives. The first that is not empty gives the value."""

    text: str
    alternatives: tuple[Reference, ...]
    is_required: bool = False  # whether an empty value is an error


def _matches_form(form: str, parts: list[str]) -> bool:
    words = form.split(".")
    if words[-1] == "PATH":
        words += ["PATH"] * (len(parts) - len(words))
    return len(words) == len(parts) and all(
        part and (word.isupper() or word == part) for word, part in zip(words, parts, strict=True)
    )


def _parse_reference(text: str) -> Reference:
    match = _PATH_AND_INDEX.fullmatch(text.lstrip("."))
    if not match:
        raise ValueError("its index is not like [0], [0-1] or [name].")
    path, subscript = match.groups()
    written_kind, *parts = path.split(".")
    kind = _SYNONYMS.get(written_kind.lower(), written_kind.lower())
    if kind not in _FORMS:
        suggestion = did_you_mean(written_kind, [*_FORMS, *_SYNONYMS], 0.75)
        hint = suggestion or " To keep it as text, write {{`{{ ... }}`}}."
        raise ValueError(f"{written_kind or 'this'} is not a type of tag.{hint}")
    if not any(_matches_form(form, parts) for form in _FORMS[kind]):
        raise ValueError(f"need {' or '.join(f'.{written_kind}.{form}' for form in _FORMS[kind])}.")
    if subscript and not _FORMS[kind][0].endswith("KEY"):
        raise ValueError(f"a {kind} tag takes no index.")
    return Reference(kind, tuple(parts), subscript)


def _parse_chain(body: str) -> tuple[tuple[Reference, ...], bool]:
    """Return a tag's alternatives, and whether the word ``required`` follows them."""
    alternatives: list[Reference] = []
    position = 0
    while position < len(body) or not alternatives:
        alternative = _ALTERNATIVE.match(body, position)
        if not alternative:
            raise ValueError("this is not a tag. To keep it as text, write {{`{{ ... }}`}}.")
        quoted_text, path = alternative.groups()
        position = alternative.end()
        if path == _REQUIRED:
            if position < len(body) or not alternatives:
                raise ValueError(f"{_REQUIRED} must come last, after at least one value.")
            if any(reference.kind == LITERAL for reference in alternatives):
                raise ValueError(f"give a quoted default or {_REQUIRED}, but not both.")
            return tuple(alternatives), True
        alternatives.append(_parse_reference(path) if path else Reference(LITERAL, (quoted_text,)))
    return tuple(alternatives), False


def _parse_tag(match: re.Match[str]) -> Tag:
    escaped_text, body = match.groups()
    if escaped_text is not None:
        return Tag(match[0], (Reference(LITERAL, (escaped_text,)),))
    try:
        return Tag(match[0], *_parse_chain(body))
    except ValueError as error:
        raise ValueError(f"{match[0]}: {error}") from error


@lru_cache(maxsize=4096)
def split(text: str) -> tuple[str | Tag, ...]:
    """Split ``text`` into its tags and the strings around them. An invalid tag raises ValueError."""
    parts: list[str | Tag] = []
    position = 0
    for match in _TAG.finditer(text):
        parts += [text[position : match.start()], _parse_tag(match)]
        position = match.end()
    return tuple(part for part in [*parts, text[position:]] if part)


def find_tags(text: str) -> list[Tag]:
    """Return the tags in ``text``, in order."""
    return [part for part in split(text) if isinstance(part, Tag)]
