"""Puts the values of tags into HCL and YAML text, escaped for the place where each one stands."""

from __future__ import annotations

import json
import re
from decimal import Decimal
from typing import Any

import yaml

from . import goyaml, hcl, tags
from .tag_values import Resolver, Value

_TOKEN = re.compile(r'\\.|[$%]{2}\{|[$%]\{|<<-?([A-Za-z_][\w-]*)\n|/\*|\*/|//|[{}"#\n]', re.DOTALL)
_CODE, _QUOTES, _LINE_COMMENT, _COMMENT = "{", '"', "#", "/*"


class _Place:
    """Follows HCL text, to know what the next character is in. Anything else on the stack ends a heredoc."""

    def __init__(self) -> None:
        self.stack, self.line = [_CODE], ""

    def read(self, text: str) -> None:
        for line in re.findall(r"[^\n]*\n|[^\n]+", text):
            self.line += line
            if self.line.strip() == self.stack[-1] and hcl.IDENTIFIER.fullmatch(self.stack[-1]):
                self.stack.pop()
            else:
                for token in _TOKEN.finditer(line):
                    self._take(token[0], token[1])
            self.line = "" if line.endswith("\n") else self.line

    def _take(self, token: str, heredoc: str | None) -> None:
        now = self.stack[-1]
        if now == _CODE:
            opened = {'"': _QUOTES, "#": _LINE_COMMENT, "//": _LINE_COMMENT, "/*": _COMMENT, "{": _CODE}
            if heredoc or token in opened:
                self.stack.append(heredoc or opened[token])
            elif token == "}" and len(self.stack) > 1:
                self.stack.pop()
        elif (now, token[-1]) == (_LINE_COMMENT, "\n") or (now, token) in ((_COMMENT, "*/"), (_QUOTES, '"')):
            self.stack.pop()
        elif now not in (_LINE_COMMENT, _COMMENT) and token in ("${", "%{"):
            self.stack.append(_CODE)


def _no_constant(word: str) -> None:
    raise ValueError(word)


def _as_code(value: Value) -> str:
    """Data that reads as JSON values keeps its types, as with the agent. Any other becomes a string."""
    if value.kind in ("own", "expression"):
        return value.text
    try:
        items = json.loads(f"[{value.text}]", parse_float=Decimal, parse_constant=_no_constant)
    except (ValueError, RecursionError):
        return hcl.quoted(value.text)
    is_number = len(items) == 1 and type(items[0]) in (int, Decimal)
    if value.kind == "data" and is_number and not goyaml.is_exact_number(value.text.strip()):
        return hcl.quoted(value.text)  # 1.30, or a commit such as 12e4567
    return ", ".join(map(hcl.literal, items))


def _in_quotes(value: Value, before: str) -> str:
    if value.kind == "expression":
        return f"${{{value.text}}}"
    text = hcl.escaped(value.text)
    return f"\\u007b{text[1:]}" if text.startswith("{") and before.endswith(("$", "%")) else text


def _in_heredoc(value: Value, place: _Place) -> str:
    """A heredoc has no escapes but interpolations. Further lines get the indentation of the first."""
    if value.kind == "expression":
        return f"${{{value.text}}}"
    if "\n" in value.text and place.line.strip():
        return f"${{{hcl.quoted(value.text)}}}"
    risky = rf"[$%](?=[$%]*(\{{|\Z))|^[ \t]*{place.stack[-1]}[ \t]*$"
    risky += r"|\A\{" if place.line.endswith(("$", "%")) else ""
    text = re.sub(risky, lambda found: f"${{{hcl.quoted(found[0])}}}", value.text, flags=re.MULTILINE)
    return text.replace("\n", "\n" + (place.line if place.line.isspace() else ""))


def into_hcl(text: str, resolve: Resolver) -> str:
    place, done = _Place(), []
    parts = list(tags.split(text))
    for number, part in enumerate(parts):
        if isinstance(part, str):
            place.read(part)
            done.append(part)
            continue
        if place.stack[-1] in (_LINE_COMMENT, _COMMENT):
            done.append(part.text)
            continue
        value, after = resolve(part), parts[number + 1] if number + 1 < len(parts) else ""
        fills_quotes = place.line.endswith('"') and not place.line.endswith('\\"')
        fills_quotes &= isinstance(after, str) and after.startswith('"')
        if place.stack[-1] == _CODE:
            done.append(_as_code(value))
        elif place.stack[-1] != _QUOTES:
            done.append(_in_heredoc(value, place))
        elif fills_quotes and value.kind in ("expression", "items") and value.text:
            done[-1], parts[number + 1] = done[-1][:-1], str(after)[1:]
            done.append(_as_code(value))
            place.stack.pop()
        else:
            done.append(_in_quotes(value, place.line))
        place.line += "?"
    return "".join(done)


def as_input(text: str, resolve: Resolver) -> hcl.Code:
    """Whether it is code depends on what the author wrote, and never on a tag's value."""
    if "\n" in text or text.startswith("module."):
        code = into_hcl(text.rstrip("\n"), resolve)
        if not code.strip():
            return hcl.Code("null")
        hcl.check_expression(code)
        return hcl.Code(code)
    return as_string(text, resolve)


def as_string(text: str, resolve: Resolver) -> hcl.Code:
    parts = [Value(part) if isinstance(part, str) else resolve(part) for part in tags.split(text)]
    parts = [part for part in parts if part.text]
    if len(parts) == 1 and parts[0].kind == "expression":
        return hcl.Code(parts[0].text)
    return hcl.Code(f'"{"".join(_in_quotes(part, "") for part in parts)}"')


def as_literal(given: Any, resolve: Resolver) -> str:
    """Text within a list or a map is a string, but an item that is just a list's tag stands for its items."""
    if isinstance(given, dict):
        pairs = {as_string(key, resolve): hcl.Code(as_literal(item, resolve)) for key, item in given.items()}
        return hcl.literal(pairs)
    if isinstance(given, list):
        return f"[{', '.join(filter(None, (_as_item(item, resolve) for item in given)))}]"
    return as_string(given, resolve) if isinstance(given, str) else hcl.literal(given)


def _as_item(given: Any, resolve: Resolver) -> str:
    parts = tags.split(given) if isinstance(given, str) else ()
    if len(parts) == 1 and isinstance(parts[0], tags.Tag) and (value := resolve(parts[0])).kind == "items":
        return _as_code(value)
    return as_literal(given, resolve)


def into_yaml(text: str, resolve: Resolver) -> str:
    """Only the scalars that hold a tag are written anew, so comments and layout stay."""
    found: dict[str, tags.Tag] = {}
    marked = ""
    for part in tags.split(text):
        if isinstance(part, tags.Tag):
            found[mark := f"estateTag{len(found)}Here"] = part
        marked += part if isinstance(part, str) else mark
    marks = re.compile(r"estateTag\d+Here")
    try:
        scalars = [one for one in yaml.scan(marked, yaml.SafeLoader) if isinstance(one, yaml.ScalarToken)]
    except yaml.MarkedYAMLError as err:
        line = err.problem_mark.line + 1 if err.problem_mark else 1
        raise ValueError(f"this is not valid YAML, at line {line}.") from None
    done, at = [], 0
    for scalar in scalars:
        if not marks.search(scalar.value):
            continue
        start, end = scalar.start_mark.index, scalar.end_mark.index
        whole = resolve(found[scalar.value]) if scalar.plain and scalar.value in found else None
        new = marks.sub(lambda mark: resolve(found[mark[0]]).text, scalar.value)
        in_brackets = marked[:start].rstrip().endswith(("[", ","))
        if whole and whole.kind == "items":
            new = new if in_brackets else f"[{new}]"
        elif not (whole and whole.kind == "json") and (not scalar.plain or goyaml.needs_quotes(new)):
            new = re.sub(r"[\x7f-\x9f\u2028\u2029]", _escape, json.dumps(new, ensure_ascii=False))
        done += [marks.sub(lambda mark: found[mark[0]].text, marked[at:start]), new]
        if scalar.style in ("|", ">"):
            done.append("\n")
        at = end
    return "".join([*done, marks.sub(lambda mark: found[mark[0]].text, marked[at:])])


def _escape(found: re.Match[str]) -> str:
    return f"\\u{ord(found[0]):04x}"
