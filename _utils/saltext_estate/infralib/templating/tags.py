"""The grammar of replacement tags."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from saltext_estate.core.config.diagnostics import did_you_mean

_TAG = re.compile(r"\{\{(?:\s*`([^\n]*?)`\s*|([^{}\n]*))\}\}")
_ALTERNATIVE = re.compile(r'\s*(?:"([^"]*)"|([^|"\s]+))\s*(?:\||\Z)')
_KEY = re.compile(r"([^\[\]]+)(?:\[([^\[\]]+)\])?")
_SYNONYMS = {"ssm": "output", "gcsm": "output", "ssm-custom": "output-custom", "gcsm-custom": "output-custom"}
# What follows each type. A word in lower case stands for itself.
_FORMS = {
    "output": ["STEP.MODULE.KEY"],
    "optout": ["STEP.MODULE.KEY"],
    "toutput": ["TYPE.KEY"],
    "toptout": ["TYPE.KEY"],
    "output-custom": ["KEY"],
    "config": ["FIELD", "FIELD.FIELD"],
    "agent": ["version.STEP.MODULE", "accountId", "region"],
    "tmodule": ["TYPE"],
    "toptmodule": ["TYPE"],
    "tsmodule": ["TYPE"],
    "module": ["name", "source"],
    "step": ["name"],
}
LITERAL = "text"


class Reference(NamedTuple):
    kind: str
    parts: tuple[str, ...]
    subscript: str | None = None

    @property
    def is_optional(self) -> bool:
        return self.kind in ("optout", "toptout", "toptmodule")

    @property
    def is_output(self) -> bool:
        return self.kind in ("output", "optout", "toutput", "toptout")


class Tag(NamedTuple):
    text: str
    alternatives: tuple[Reference, ...]


def _fits(form: str, parts: list[str]) -> bool:
    words = form.split(".")
    return len(words) == len(parts) and all(
        part and (word.isupper() or word == part) for word, part in zip(words, parts, strict=True)
    )


def _reference(text: str) -> Reference:
    if not (found := _KEY.fullmatch(text.lstrip("."))):
        raise ValueError("its index is not like [0], [0-1] or [name].")
    given, *parts = found[1].split(".")
    kind = _SYNONYMS.get(given.lower(), given.lower())
    if kind not in _FORMS:
        hint = (
            did_you_mean(given, [*_FORMS, *_SYNONYMS], 0.75) or " To keep it as text, write {{`{{ ... }}`}}."
        )
        raise ValueError(f"{given or 'this'} is not a type of tag.{hint}")
    if not any(_fits(form, parts) for form in _FORMS[kind]):
        raise ValueError(f"need {' or '.join(f'.{given}.{form}' for form in _FORMS[kind])}.")
    if found[2] and not _FORMS[kind][0].endswith("KEY"):
        raise ValueError(f"a {kind} tag takes no index.")
    return Reference(kind, tuple(parts), found[2])


def _tag(found: re.Match[str]) -> Tag:
    if found[1] is not None:
        return Tag(found[0], (Reference(LITERAL, (found[1],)),))
    alternatives, at = list[Reference](), 0
    try:
        while at < len(found[2]) or not alternatives:
            if not (one := _ALTERNATIVE.match(found[2], at)):
                raise ValueError("this is not a tag. To keep it as text, write {{`{{ ... }}`}}.")
            alternatives.append(_reference(one[2]) if one[2] else Reference(LITERAL, (one[1],)))
            at = one.end()
    except ValueError as err:
        raise ValueError(f"{found[0]}: {err}") from None
    return Tag(found[0], tuple(alternatives))


@lru_cache(maxsize=4096)
def split(text: str) -> tuple[str | Tag, ...]:
    """The tags and the text around them, in order. A tag that makes no sense raises ``ValueError``."""
    parts: list[str | Tag] = []
    at = 0
    for found in _TAG.finditer(text):
        parts += [text[at : found.start()], _tag(found)]
        at = found.end()
    return tuple(part for part in [*parts, text[at:]] if part)


def within(text: str) -> list[Tag]:
    return [part for part in split(text) if isinstance(part, Tag)]
