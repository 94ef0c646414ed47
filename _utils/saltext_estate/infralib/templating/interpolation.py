"""Replaces the tags in HCL and YAML text with their values, each escaped for its position."""

from __future__ import annotations

import json
import re
from decimal import Decimal
from typing import Any

import yaml

from . import goyaml, hcl, tags
from .tag_values import TagResolver, TagValue

_HCL_TOKEN = re.compile(r'\\.|[$%]{2}\{|[$%]\{|<<-?([A-Za-z_][\w-]*)\n|/\*|\*/|//|[{}"#\n]', re.DOTALL)

# The contexts that a position in HCL can be in. In a heredoc, the context is the word that ends it.
_CODE = "{"
_QUOTES = '"'
_LINE_COMMENT = "#"
_BLOCK_COMMENT = "/*"
_COMMENTS = (_LINE_COMMENT, _BLOCK_COMMENT)
_CONTEXT_OPENED_BY = {'"': _QUOTES, "#": _LINE_COMMENT, "//": _LINE_COMMENT, "/*": _BLOCK_COMMENT, "{": _CODE}

_ATTRIBUTES = re.compile(r"(\.[A-Za-z_][\w-]*)+")
_INDEX_OR_OPERATOR = re.compile(r'(\.\w+)*\[[\d"*]| (==|!=|&&|\|\||\?) ')

_YAML_PLACEHOLDER = re.compile(r"estateTag\d+Here")


class _HclScanner:
    """Reads HCL piece by piece, to know whether the next character is code, a string or a comment."""

    def __init__(self) -> None:
        self.stack = [_CODE]
        self.line = ""  # the current line, as far as it has been read

    @property
    def context(self) -> str:
        return self.stack[-1]

    def read(self, text: str) -> None:
        for line in re.findall(r"[^\n]*\n|[^\n]+", text):
            self.line += line
            ends_heredoc = self.line.strip() == self.context and hcl.IDENTIFIER.fullmatch(self.context)
            if ends_heredoc:
                self.stack.pop()
            else:
                for token in _HCL_TOKEN.finditer(line):
                    self._read_token(token[0], token[1])
            if line.endswith("\n"):
                self.line = ""

    def _read_token(self, token: str, heredoc_word: str | None) -> None:
        context = self.context
        if context == _CODE:
            if heredoc_word or token in _CONTEXT_OPENED_BY:
                self.stack.append(heredoc_word or _CONTEXT_OPENED_BY[token])
            elif token == "}" and len(self.stack) > 1:
                self.stack.pop()
        elif (context, token[-1]) == (_LINE_COMMENT, "\n") or (context, token) in (
            (_BLOCK_COMMENT, "*/"),
            (_QUOTES, '"'),
        ):
            self.stack.pop()
        elif context not in _COMMENTS and token in ("${", "%{"):
            self.stack.append(_CODE)


def _reject_json_constant(word: str) -> None:
    """Refuse NaN and Infinity, which Python's JSON parser accepts and HCL does not."""
    raise ValueError(word)


def _format_as_code(value: TagValue) -> str:
    """Format a value for use outside quotes. As with the agent, data that is JSON keeps its types."""
    if value.kind in ("config", "expression"):
        return value.text
    try:
        items = json.loads(f"[{value.text}]", parse_float=Decimal, parse_constant=_reject_json_constant)
    except (ValueError, RecursionError):
        return hcl.quote(value.text)
    is_number = len(items) == 1 and type(items[0]) in (int, Decimal)
    if value.kind == "data" and is_number and not goyaml.is_exact_number(value.text.strip()):
        return hcl.quote(value.text)  # 1.30, or a commit such as 12e4567
    return ", ".join(map(hcl.format_value, items))


def _format_in_quotes(value: TagValue, preceding_text: str) -> str:
    if value.kind == "expression":
        return f"${{{value.text}}}"
    text = hcl.escape(value.text)
    would_start_template = text.startswith("{") and preceding_text.endswith(("$", "%"))
    return f"\\u007b{text[1:]}" if would_start_template else text


def _format_in_heredoc(value: TagValue, scanner: _HclScanner) -> str:
    """Escape by interpolation, the only escape that a heredoc has. Later lines get the first's indent."""
    if value.kind == "expression":
        return f"${{{value.text}}}"
    if "\n" in value.text and scanner.line.strip():
        return f"${{{hcl.quote(value.text)}}}"
    needs_escape = rf"[$%](?=[$%]*(\{{|\Z))|^[ \t]*{scanner.context}[ \t]*$"
    if scanner.line.endswith(("$", "%")):
        needs_escape += r"|\A\{"
    text = re.sub(needs_escape, lambda match: f"${{{hcl.quote(match[0])}}}", value.text, flags=re.MULTILINE)
    return text.replace("\n", "\n" + (scanner.line if scanner.line.isspace() else ""))


def interpolate_hcl(text: str, resolve: TagResolver) -> str:
    """Replace the tags in HCL text, except in comments."""
    scanner = _HclScanner()
    output = []
    parts = list(tags.split(text))
    for index, part in enumerate(parts):
        if isinstance(part, str):
            scanner.read(part)
            output.append(part)
            continue
        if scanner.context in _COMMENTS:
            output.append(part.text)
            continue
        value = resolve(part)
        next_part = parts[index + 1] if index + 1 < len(parts) else ""
        follows_quote = scanner.line.endswith('"') and not scanner.line.endswith('\\"')
        precedes_quote = isinstance(next_part, str) and next_part.startswith('"')
        if scanner.context == _CODE:
            output.append(_format_as_code(value))
        elif scanner.context != _QUOTES:
            output.append(_format_in_heredoc(value, scanner))
        elif follows_quote and precedes_quote and value.kind in ("expression", "items") and value.text:
            # The string holds only this tag. Drop its quotes, so that the value keeps its type.
            output[-1] = output[-1][:-1]
            parts[index + 1] = str(next_part)[1:]
            output.append(_format_as_code(value))
            scanner.stack.pop()
        else:
            output.append(_format_in_quotes(value, scanner.line))
        scanner.line += "?"  # stands for the value: the line is no longer blank, and ends in no quote
    return "".join(output)


def input_to_hcl(text: str, resolve: TagResolver) -> hcl.Code:
    """Convert a string input to HCL. Only what the author wrote makes it code, never a tag's value."""
    if "\n" in text or text.startswith("module."):
        code = interpolate_hcl(text.rstrip("\n"), resolve)
        if not code.strip():
            return hcl.Code('""')
        hcl.check_expression(code)
        return hcl.Code(code)
    return _continue_expression(text, resolve) or string_to_hcl(text, resolve)


def _continue_expression(text: str, resolve: TagResolver) -> hcl.Code | None:
    """
    Return code for a line that goes on from an output of the same step, as ``{{ .toutput.a.ids }}[0]`` does.

    To the agent every such line is code. A rest such as ``-suffix``, which fails there, stays text here.
    """
    parts = tags.split(text)
    if len(parts) < 2 or not isinstance(parts[0], tags.Tag) or resolve(parts[0]).kind != "expression":
        return None
    rest = text.removeprefix(parts[0].text)
    if _ATTRIBUTES.fullmatch(rest):  # only Terraform knows whether ".id" is an attribute or a domain
        return hcl.Code(f"try({interpolate_hcl(text, resolve)}, {string_to_hcl(text, resolve)})")
    if not _INDEX_OR_OPERATOR.match(rest):
        return None
    code = interpolate_hcl(text, resolve)
    hcl.check_expression(code)
    return hcl.Code(code)


def string_to_hcl(text: str, resolve: TagResolver) -> hcl.Code:
    """Convert text with tags to an HCL string, or to a bare expression if it holds nothing else."""
    values = [TagValue(part) if isinstance(part, str) else resolve(part) for part in tags.split(text)]
    values = [value for value in values if value.text]
    if len(values) == 1 and values[0].kind == "expression":
        return hcl.Code(values[0].text)
    return hcl.Code(f'"{"".join(_format_in_quotes(value, "") for value in values)}"')


def data_to_hcl(data: Any, resolve: TagResolver) -> str:
    """Convert a scalar, list or mapping to HCL. Strings inside it stay strings, and are never code."""
    if isinstance(data, dict):
        pairs = {
            string_to_hcl(key, resolve): hcl.Code(data_to_hcl(item, resolve)) for key, item in data.items()
        }
        return hcl.format_value(pairs)
    if isinstance(data, list):
        return f"[{', '.join(filter(None, (_list_item_to_hcl(item, resolve) for item in data)))}]"
    return string_to_hcl(data, resolve) if isinstance(data, str) else hcl.format_value(data)


def _list_item_to_hcl(item: Any, resolve: TagResolver) -> str:
    """Convert one item. An item that is only a tag for a list expands to that list's items."""
    parts = tags.split(item) if isinstance(item, str) else ()
    if len(parts) == 1 and isinstance(parts[0], tags.Tag):
        value = resolve(parts[0])
        if value.kind == "items":
            return _format_as_code(value)
    return data_to_hcl(item, resolve)


def interpolate_yaml(text: str, resolve: TagResolver) -> str:
    """Replace the tags in YAML text. Only scalars with a tag are rewritten, so comments and layout stay."""
    # A tag is not valid YAML, so the text is scanned with a plain word in place of each.
    tags_by_placeholder: dict[str, tags.Tag] = {}
    source = ""
    for part in tags.split(text):
        if isinstance(part, tags.Tag):
            placeholder = f"estateTag{len(tags_by_placeholder)}Here"
            tags_by_placeholder[placeholder] = part
            source += placeholder
        else:
            source += part

    def restore_tags(fragment: str) -> str:
        return _YAML_PLACEHOLDER.sub(lambda match: tags_by_placeholder[match[0]].text, fragment)

    output = []
    position = 0
    for scalar in _scan_scalars(source):
        if not _YAML_PLACEHOLDER.search(scalar.value):
            continue
        start = scalar.start_mark.index
        is_bare_tag = scalar.plain and scalar.value in tags_by_placeholder
        bare_kind = resolve(tags_by_placeholder[scalar.value]).kind if is_bare_tag else None
        replacement = _YAML_PLACEHOLDER.sub(
            lambda match: resolve(tags_by_placeholder[match[0]]).text, scalar.value
        )
        if bare_kind == "items":
            is_in_brackets = source[:start].rstrip().endswith(("[", ","))
            replacement = replacement if is_in_brackets else f"[{replacement}]"
        elif bare_kind != "json" and (not scalar.plain or goyaml.needs_quotes(replacement)):
            replacement = _quote_for_yaml(replacement)
        output += [restore_tags(source[position:start]), replacement]
        if scalar.style in ("|", ">"):
            output.append("\n")
        position = scalar.end_mark.index
    return "".join([*output, restore_tags(source[position:])])


def _scan_scalars(text: str) -> list[yaml.ScalarToken]:
    try:
        return [token for token in yaml.scan(text, yaml.SafeLoader) if isinstance(token, yaml.ScalarToken)]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        # The parser's message quotes the line, which can hold a secret.
        raise ValueError(f"this is not valid YAML, at line {line}.") from None


def _quote_for_yaml(text: str) -> str:
    """Quote as JSON does, and also escape the control characters and line breaks that only YAML has."""
    quoted = json.dumps(text, ensure_ascii=False)
    return re.sub(r"[\x7f-\x9f\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", quoted)
