"""
Masks secrets in text, nested data and diffs, for every system.

A secret is known by its origin (the caller passes what came from ``sdb://``, a secret field or a sensitive
output), by the name it is stored under, or by its place in a URL. ``Redactor`` applies all three::

    redactor = Redactor([password])
    redactor.add_resolved(declared, resolved)
    redactor.mask_text(str(error))
    redactor.mask_changes(diff.compare(live, resolved), live, resolved)

``scrub``, ``is_secret_name`` and ``mask_urls`` each apply one of the three. ``errors.py`` imports this
module, so it may need nothing but the standard library.
"""

from __future__ import annotations

import base64
import json
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus

from saltext_estate.core.config.secrets import MASK, is_sdb_address
from saltext_estate.core.plan import diff

__all__ = ["MASK", "Redactor", "is_secret_name", "mask_url_queries", "mask_urls", "scrub", "url_passwords"]

Span = tuple[int, int]  # the start and end of a piece of text

_SHORTEST_SECRET = 4  # masking every "1" would leave no message
_SHORTEST_PART = 8  # of one line of a secret, or of its base64
_SHORTEST_URL_TOKEN = 20

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORD = re.compile(
    r"(?:pass(?:word|wd|phrase|code)|secret|token|credential)s?\b"
    r"|\b(?:pass|pwd|psk|pin|community|authorization|dockerconfigjson|identification number)\b"
    r"|\b(?:access|account|api|app|auth|client|certificate|encryption|hmac|join|licen[cs]e|master|priv"
    r"|private|secret|shared|preshared|signing|tls) ?keys?\b"
)
# A name that starts or ends like this describes a secret, or points to one.
_DESCRIBES_A_SECRET = re.compile(
    r"^(?:allow|disable|existing|use) |^enable (?!(?:password|secret)$)|\bpull secrets?$"
    r"|\b(?:external|sealed) secrets$|\bsecret stores?$|\bhttp tokens$"
    r"|\b(?:age|algorithm|arn|day|dir|enabled|expiration|expiry|file|format|id|length|method|mode|name"
    r"|namespace|path|policy|protocol|provider|ref|seconds|timeout|ttl|type|uri|url|user|username|validity"
    r"|version)s?$"
)

_URL = re.compile(r"://((?:(?!://)\S)+)")
_URL_QUERY = re.compile(r'(://(?:(?!://)[^\s"?])*\?)[^\s"]+')
_USER = re.compile(r"[^:/?#\[\"]*:")
_PORT = re.compile(r"[1-9]\d{0,4}[/?#\"',;)]")
_HOST_AND_PORT = re.compile(r"(?:[\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}(?!\w)")
_HOST = re.compile(r"[A-Za-z][\w.-]*(?![\w.-]|:\w)|\d+(?:\.\d+){3}")
_PROXY_PASSWORD = re.compile(r"(?:\w+://|(?!\w+://))[^:/\s]*:(.+)@")
_URL_TOKEN = re.compile(rf"[\w.%~-]{{{_SHORTEST_URL_TOKEN},}}(?=@)")

# The name before a value: NAME=, --name and "name":
_ASSIGNED_NAME = re.compile(r'(?<![\w.-])(?:([\w.-]+)=|(--[\w.-]+) +(?!-)|([\w.-]+)": *(?="))')
_ASSIGNED_VALUE = re.compile(r""""((?:[^"\\\n]|\\.)*)"?|'([^'\n]*)'?|(\S+)""")
_WHOLE_ASSIGNMENT = re.compile(r"([\w.-]+)=(.+)", re.DOTALL)
# Settings in an embedded file: a line of YAML or INI, a YAML block, and a container's variable.
_FILE_SETTINGS = (
    re.compile(r"(?m)^[ \t-]*(?P<name>\w[\w.-]*)(?::| +=) +(?![|>][+-]?$)(?P<value>\S.*)"),
    re.compile(r"(?m)^( *)(?P<name>\w[\w.-]*): +[|>][+-]?(?=\n\1 +(?P<value>.*(?:\n+\1 .*)*))"),
    re.compile(r"""(?m)^[ -]*name: +["']?(?P<name>[\w.-]+)["']?\n *value: +(?P<value>\S.*)"""),
)


@lru_cache(maxsize=8192)
def is_secret_name(name: str) -> bool:
    """Return whether a field, flag or variable of this name holds a secret, in any case style."""
    words = " ".join(_WORD.findall(name)).lower()
    return bool(_SECRET_WORD.search(words)) and not _DESCRIBES_A_SECRET.search(words)


def scrub(text: str, secrets: Iterable[str]) -> str:
    """Mask each secret in ``text``, however short, also where it is escaped or encoded."""
    forms = {form for secret in secrets for form in _printed_forms(secret)}
    return _mask_spans(text, _occurrence_spans(text, forms))


def mask_urls(text: str) -> str:
    """Mask the password of each URL in ``text``, or a token that stands in place of its user name."""
    return _mask_spans(text, _url_password_spans(text))


def mask_url_queries(text: str) -> str:
    """Mask the query of each URL in a line for the log. The query of a signed URL is a credential."""
    return _URL_QUERY.sub(rf"\1{MASK}", text)


def url_passwords(text: str) -> list[str]:
    """Return what ``mask_urls`` would mask, as it is written."""
    return [text[start:end] for start, end in _url_password_spans(text)]


class Redactor:
    """
    Masks the secrets that it was given, values under secret names, and passwords in URLs.

    ``is_secret`` is the rule for names. A system with names of its own passes a function that decides
    those, and calls ``is_secret_name`` for any other.
    """

    def __init__(
        self, secrets: Iterable[Any] = (), is_secret: Callable[[str], bool] = is_secret_name
    ) -> None:
        self._is_secret = is_secret
        self._secrets: set[str] = set()
        self._printed_forms: set[str] = set()
        self.add(*secrets)

    def add(self, *secrets: Any) -> None:
        """Remember secrets, or nested data of them. A very short one is masked only as a whole value."""
        for _, leaf in diff.iter_leaves(list(secrets)):
            is_pydantic_secret = hasattr(leaf, "get_secret_value")
            secret = leaf.get_secret_value() if is_pydantic_secret else leaf
            if not _can_be_secret(secret):
                continue
            text = str(secret)
            self._secrets.add(text)
            if len(text) >= _SHORTEST_SECRET:
                self._printed_forms |= _printed_forms(text)

    def with_secrets(self, *secrets: Any) -> Redactor:
        """Return a copy that also masks ``secrets``."""
        return Redactor([*self._secrets, *secrets], self._is_secret)

    def add_resolved(self, declared: Any, resolved: Any) -> None:
        """Remember what ``resolved`` holds wherever ``declared`` has an ``sdb://`` address."""
        if is_sdb_address(declared):
            self.add(resolved)
        elif isinstance(declared, Mapping) and isinstance(resolved, Mapping):
            for key, item in declared.items():
                self.add_resolved(item, resolved.get(key))
        elif isinstance(declared, list) and isinstance(resolved, list):
            for item, resolved_item in zip(declared, resolved, strict=True):
                self.add_resolved(item, resolved_item)

    def contains_secret(self, value: Any) -> bool:
        """Return whether a value, or anything nested in it, is or contains a remembered secret."""
        texts = [str(leaf) for _, leaf in diff.iter_leaves([value]) if _can_be_secret(leaf)]
        forms = tuple(self._printed_forms)  # another thread may add to them
        return any(text in self._secrets or any(form in text for form in forms) for text in texts)

    def mask_known_secrets(self, value: Any) -> Any:
        """
        Return a copy of a job's whole return, without remembered secrets and URL passwords.

        Secret names are ignored here. A key that is an identifier belongs to the return's format, and stays.
        """
        if isinstance(value, Mapping):
            return {
                key if str(key).isidentifier() else self.mask_known_secrets(key): self.mask_known_secrets(
                    item
                )
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self.mask_known_secrets(item) for item in value]
        if not isinstance(value, str):
            return value
        return _mask_spans(
            value, [*_occurrence_spans(value, self._printed_forms), *_url_password_spans(value)]
        )

    def mask_text(self, text: str) -> str:
        """Mask a message or log: remembered secrets, URL passwords, ``token=x`` and ``--token x``."""
        return _mask_spans(text, self._secret_spans(text))

    def mask_data(self, value: Any, name: str = "") -> Any:
        """
        Return a masked copy of a scalar or of nested data that is stored under ``name``.

        Also understands ``{name: TOKEN, value: x}`` and ``["--token", "x"]``. Booleans and empty values stay.
        """
        return self._mask_value(value, name, self._is_secret(name))

    def mask_changes(self, changes: Mapping[str, Any], *documents: Mapping[str, Any]) -> dict[str, Any]:
        """
        Mask ``{path: {"old": ..., "new": ...}}``. What is secret on one side is masked on the other too.

        Pass the ``documents`` that were compared, since a path such as ``env[0].value`` does not give
        the name. Paths are those of ``diff.iter_leaves``.
        """
        masked_leaves = self._find_masked_leaves(documents)
        secret_paths = {path for (path, _), leaf in masked_leaves.items() if leaf == MASK}
        masked = {}
        for path, sides in changes.items():
            name = re.sub(r"\[\d+\]", "", path).rpartition(".")[2]
            is_secret = path in secret_paths or self._is_secret(name) or self.contains_secret(sides)
            masked[path] = {
                side: self._mask_value(masked_leaves.get((path, str(value)), value), name, is_secret)
                for side, value in sides.items()
            }
        return masked

    def _find_masked_leaves(self, documents: Iterable[Mapping[str, Any]]) -> dict[tuple[str, str], Any]:
        """Return the masked form of each leaf that holds a secret, by its path and its text."""
        masked = {}
        for document in documents:
            pairs = zip(diff.iter_leaves(document), diff.iter_leaves(self.mask_data(document)), strict=True)
            for (path, leaf), (_, masked_leaf) in pairs:
                if masked_leaf != leaf:
                    masked[path, str(leaf)] = masked_leaf
        return masked

    def _mask_value(self, value: Any, name: str, is_secret: bool) -> Any:
        if isinstance(value, Mapping):
            return self._mask_mapping(value, is_secret)
        if isinstance(value, list):
            items = []
            follows_flag = False
            for item in value:
                items.append(self._mask_value(item, name, is_secret or follows_flag))
                follows_flag = self._is_secret_flag(item)
            return items
        if not _can_be_secret(value):
            return value
        if is_secret or str(value) in self._secrets:
            return MASK
        return self._mask_string(value, name) if isinstance(value, str) else value

    def _mask_mapping(self, mapping: Mapping[Any, Any], is_secret: bool) -> dict[Any, Any]:
        masked = {}
        for key, item in mapping.items():
            name = str(key)
            if key == "value":
                name = str(mapping.get("name") or mapping.get("key") or key)
            # All of "passwords" is secret, but not all of a section called "token-service".
            last_word = "".join(_WORD.findall(name)[-1:])
            name_covers_item = not isinstance(item, Mapping) or self._is_secret(last_word)
            masked[key] = self._mask_value(
                item, name, is_secret or (name_covers_item and self._is_secret(name))
            )
        return masked

    def _is_secret_flag(self, item: Any) -> bool:
        return isinstance(item, str) and bool(re.fullmatch(r"--[\w.-]+", item)) and self._is_secret(item[2:])

    def _mask_string(self, text: str, name: str) -> str:
        """Mask one value, which may be a whole assignment or an embedded file."""
        spans = [*self._secret_spans(text), *_proxy_password_spans(name, text, 0)]
        assignment = _WHOLE_ASSIGNMENT.fullmatch(text)
        if assignment and self._is_secret(assignment[1].lstrip("-")):
            spans.append(assignment.span(2))
        if "\n" in text:
            settings = [setting for pattern in _FILE_SETTINGS for setting in pattern.finditer(text)]
            spans += [setting.span("value") for setting in settings if self._is_secret(setting["name"])]
        return _mask_spans(text, spans)

    def _secret_spans(self, text: str) -> Iterator[Span]:
        """Yield where text holds a remembered secret, a URL's password or a value after a secret name."""
        yield from _occurrence_spans(text, self._printed_forms)
        yield from _url_password_spans(text)
        position = 0
        for assignment in _ASSIGNED_NAME.finditer(text):
            name = (assignment[1] or assignment[2] or assignment[3]).lstrip("-")
            is_secret = self._is_secret(name)
            if assignment.start() < position or not (is_secret or _is_proxy(name)):
                continue
            value = _ASSIGNED_VALUE.match(text, assignment.end())
            if not value:
                continue
            position = value.end()
            start, end = value.span(value.lastindex or 0)
            if not is_secret:
                yield from _proxy_password_spans(name, text[start:end], start)
            elif text[start:end].lower() not in ("", "true", "false"):
                yield start, end


def _can_be_secret(value: Any) -> bool:
    return isinstance(value, str | int | float) and not isinstance(value, bool) and value != ""


def _printed_forms(secret: str) -> set[str]:
    """Return the ways in which a program may print a secret: escaped, encoded, or line by line."""
    if not secret:
        return set()
    data = secret.encode(errors="replace")
    in_json = json.dumps(secret, ensure_ascii=False)[1:-1]
    forms = {
        secret,
        in_json,
        in_json.replace("&", r"\u0026").replace("<", r"\u003c").replace(">", r"\u003e"),  # as Go writes it
        json.dumps(secret)[1:-1],
        repr(secret)[1:-1],
        secret.replace("'", "''"),
        quote(data),
        quote(data, safe=""),
        quote_plus(data),
    }
    if "'" in secret:
        forms.add(shlex.quote(secret)[1:-1])
    parts = [line.strip() for line in secret.splitlines()]
    parts.append(base64.b64encode(data).decode())
    return forms | {part for part in parts if len(part) >= _SHORTEST_PART}


def _occurrence_spans(text: str, forms: Iterable[str]) -> Iterator[Span]:
    for form in tuple(forms):  # another thread may add to them
        start = text.find(form)
        while start >= 0:
            yield start, start + len(form)
            start = text.find(form, start + len(form))


def _mask_spans(text: str, spans: Iterable[Span]) -> str:
    """Replace each span with the mask. Spans that overlap become one, so that no part of either is left."""
    parts = []
    position = 0
    for start, end in sorted(spans):
        if start >= position:
            parts += [text[position:start], MASK]
        position = max(position, end)
    return "".join(parts) + text[position:]


def _url_password_spans(text: str) -> Iterator[Span]:
    for url in _URL.finditer(text):
        span = _password_span(url[1])
        if not span and text.endswith(("http", "https"), 0, url.start()):
            token = _URL_TOKEN.match(url[1])
            span = token.span() if token else None
        if span:
            yield url.start(1) + span[0], url.start(1) + span[1]


def _password_span(address: str) -> Span | None:
    """Find the password in a URL without its scheme: from the first colon to the last ``@``."""
    user = _USER.match(address)
    end = address.rfind("@")
    if not user or end <= user.end():
        return None
    if _PORT.match(address, user.end()):
        # Either host:8443/a@1.2, or a password that starts with digits. In doubt, it is a password.
        is_json = '","' in address[user.end() : end]  # the URL ended there, and another value follows
        ends_with_host = _HOST_AND_PORT.match(address, end + 1) or (
            not is_json and _HOST.match(address, end + 1)
        )
        if not ends_with_host:
            return None
    return user.end(), end


def _is_proxy(name: str) -> bool:
    return name.lower().endswith("proxy")


def _proxy_password_spans(name: str, value: str, offset: int) -> Iterator[Span]:
    """Find the password in a proxy setting, which may leave out the scheme and has no path."""
    password = _PROXY_PASSWORD.match(value) if _is_proxy(name) else None
    if password:
        yield offset + password.start(1), offset + password.end(1)
