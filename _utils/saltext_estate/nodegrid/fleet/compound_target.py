"""
Parses Salt's compound targets, such as ``con-* and not G@nodegrid:model:NSR``.

Salt's own matcher reads missing grains as "no", so ``not`` would select a device that nothing is known of.
It also matches nothing after a syntax error, where this says what is wrong.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from enum import IntEnum

from saltext_estate.core.errors import InputError

_MAX_WORDS = 200


class Match(IntEnum):
    """Whether an id matches. In this order, ``and`` is the minimum and ``or`` the maximum."""

    NO = -1
    UNKNOWN = 0
    YES = 1


Matcher = Callable[[str], Match]  # takes an id


class _Parser:
    """As in Salt, ``not`` binds tightest and ``or`` loosest, and ``a not b`` means ``a and not b``."""

    def __init__(self, words: Iterable[str], parse_word: Callable[[str], Matcher]) -> None:
        self.words = deque(words)
        self._parse_word = parse_word

    def _take(self, word: str) -> bool:
        is_next = bool(self.words) and self.words[0] == word
        if is_next:
            self.words.popleft()
        return is_next

    def parse_or(self) -> Matcher:
        matchers = [self._parse_and()]
        while self._take("or"):
            matchers.append(self._parse_and())
        return lambda minion_id: max(matcher(minion_id) for matcher in matchers)

    def _parse_and(self) -> Matcher:
        matchers = [self._parse_operand()]
        while self._take("and") or (self.words and self.words[0] == "not"):
            matchers.append(self._parse_operand())
        return lambda minion_id: min(matcher(minion_id) for matcher in matchers)

    def _parse_operand(self) -> Matcher:
        if self._take("not"):
            negated = self._parse_operand()
            return lambda minion_id: Match(-negated(minion_id))
        if self._take("("):
            enclosed = self.parse_or()
            if not self._take(")"):
                raise self.make_error("an operator or )")
            return enclosed
        if not self.words or self.words[0] in ("and", "or", ")"):
            raise self.make_error("a target")
        word = self.words.popleft()
        if word.count("(") != word.count(")"):  # it would be a glob that matches nothing
            raise InputError(f"tgt: put a space on each side of the parenthesis in {word}.")
        return self._parse_word(word)

    def make_error(self, expected: str) -> InputError:
        position = f"before {self.words[0]}" if self.words else "at the end"
        return InputError(f"tgt: need {expected} {position}.")


def parse(words: list[str], parse_word: Callable[[str], Matcher]) -> Matcher:
    """Return the matcher of a target. ``parse_word`` gives that of each word that is no operator."""
    if len(words) > _MAX_WORDS:
        raise InputError(f"tgt: a compound target may have {_MAX_WORDS} words. For many ids, use L@a,b.")
    parser = _Parser(words, parse_word)
    matcher = parser.parse_or()
    if parser.words:
        raise parser.make_error("an operator")
    return matcher
