"""
Renders the pillar of many ids on the master.

Salt builds a dozen loaders for each id, which is nearly all of the cost. Here one set serves every id whose
files are YAML, or Jinja that calls no Salt function. Those loaders are never told an id, so they cannot carry
anything from one to the next. Every other id goes through Salt's own compiler, and so does any error.
"""

from __future__ import annotations

import glob
import io
import re
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import jinja2
import salt.pillar

from saltext_estate.core.config import validation, yaml_scalars
from saltext_estate.core.errors import InputError
from saltext_estate.core.runtime import pillar_loader
from saltext_estate.core.runtime.pillar_loader import Pillar

from . import pillar_source

Top = dict[str, dict[str, list[Any]]]  # by environment, then by target

_NOBODY = "saltext-estate"
_JINJA = re.compile(r"\{[{%#]|#jinja2:")  # that header may choose other delimiters
_ABOUT_THE_MINION = re.compile(r"\b(grains|opts|pillar|salt|import|include|extends|show_full_context)")
_ID_AND_GRAINS_ONLY = ("glob", "pcre", "list", "grain", "grain_pcre", "compound")
_WHOLE_COMPILER = ("ext_pillar_first", "decrypt_pillar", "pillar_opts", "jinja_sls_env", "jinja_env")


class _NeedsSalt(BaseException):
    """Passes through Salt's handlers, which would log it as a render error."""


class _NoFunctions:
    def __getitem__(self, name: str) -> None:
        raise _NeedsSalt

    def __getattr__(self, name: str) -> None:
        raise AttributeError(name) if name.startswith("_") else _NeedsSalt


def _may_read_the_minion(template: str) -> bool:
    try:
        names = [text for _, kind, text in jinja2.Environment().lex(template) if kind == "name"]
    except jinja2.TemplateSyntaxError:
        return True
    return "#jinja2:" in template or any(map(_ABOUT_THE_MINION.match, names))


class _Renderers:
    """Stands where Salt has its renderers' loader. ``context`` is the id's, or ``None`` for the top file."""

    def __init__(self, shared: Any) -> None:
        self._shared = shared
        self.context: dict[str, Any] | None = None

    def __contains__(self, name: str) -> bool:
        return name in self._shared

    def __getitem__(self, name: str) -> Any:
        if name not in ("jinja", "yaml"):
            raise _NeedsSalt
        return self._jinja if name == "jinja" else self._shared[name]

    def _jinja(self, source: io.StringIO, *args: Any, **kwargs: Any) -> io.StringIO:
        if not _JINJA.search(source.getvalue()):
            return source
        if self.context is None and _may_read_the_minion(source.getvalue()):
            raise _NeedsSalt
        kwargs["context"] = {**(self.context or {}), **kwargs.get("context", {})}
        rendered: io.StringIO = self._shared["jinja"](source, *args, **kwargs)
        return rendered


def _kind(body: list[Any]) -> str:
    kinds: list[str] = [item["match"] for item in body if isinstance(item, dict) and "match" in item]
    return kinds[-1] if kinds else "compound"


def _spelt_out(text: object, kind: str) -> list[str]:
    """The ids that a target of the top file names, if it can match no others."""
    if not isinstance(text, str):  # Salt matches no id with a number
        return []
    if kind == "list" or (kind == "compound" and re.fullmatch(r"L@\S+", text)):
        return text.removeprefix("L@").split(",")
    plain = not glob.has_magic(text) and not re.search(r"[\s@]", text)
    return [text] if plain and kind in ("glob", "compound") else []


class PillarCompiler:
    """``by_id_alone`` names the external pillars whose data depends on nothing but the id."""

    def __init__(self, opts: Mapping[str, Any], id_only_ext_pillars: Collection[str] = ()) -> None:
        opts = pillar_loader.without_source_check(opts)
        # An external pillar has these of the minion that asks.
        self._opts = {key: one for key, one in opts.items() if key not in ("grains", "pillar", "minion_id")}
        self._opts["file_client"] = "local"
        self._shared = self._salts(_NOBODY, {"id": _NOBODY})
        self._renderers = self._shared.rend = _Renderers(self._shared.rend)
        external = pillar_loader.external_pillar_names(opts)
        self._quick = set(external) <= set(id_only_ext_pillars) and not any(map(opts.get, _WHOLE_COMPILER))
        try:
            self._top, errors = self._shared.get_top()
            self._one_top = self._quick or not any(map(opts.get, _WHOLE_COMPILER))
        except _NeedsSalt:
            self._top, errors = self._salts(opts["id"], {"id": opts["id"]}).get_top()
            self._one_top = self._quick = False
        if errors:
            raise InputError("\n".join(f"pillar: {error}" for error in errors))

    def _salts(self, minion: str, grains: Mapping[str, Any]) -> Any:
        opts = {**self._opts, "id": minion}
        return salt.pillar.Pillar(
            opts,
            validation.to_plain_data(grains),
            minion,
            opts.get("saltenv"),
            pillarenv=opts.get("pillarenv"),
        )

    @cached_property
    def _targets(self) -> dict[str | None, list[tuple[int, str, str]]]:
        """Position, environment and target, by the id that they spell out. The rest are under ``None``."""
        found: dict[str | None, list[tuple[int, str, str]]] = {None: []}
        every = [
            (env, target, body) for env, targets in self._top.items() for target, body in targets.items()
        ]
        for position, (env, target, body) in enumerate(every):
            for name in _spelt_out(target, _kind(body)) or [None]:  # type: ignore[list-item]
                found.setdefault(name, []).append((position, env, target))
        return found

    @property
    def literal_ids(self) -> list[str]:
        """The ids that the top file spells out."""
        return [name for name in self._targets if name]

    def _top_for(self, minion: str) -> Top:
        """Without the targets that spell out other ids, so that the cost does not grow with their number."""
        top: Top = {}
        for _, env, target in sorted([*self._targets[None], *self._targets.get(minion, ())]):
            top.setdefault(env, {})[target] = list(self._top[env][target])
        return top

    def render(self, minion: str, grains: Mapping[str, Any]) -> Pillar:
        try:
            return self._render_quickly(minion, grains)
        except _NeedsSalt:
            pass
        own = self._salts(minion, grains)
        if self._one_top:
            own.get_top, own.ignored_pillars = (
                lambda: (self._top_for(minion), []),
                self._shared.ignored_pillars,
            )
        try:
            return pillar_loader.compile_checked(own)
        finally:
            own.destroy()

    def _render_quickly(self, minion: str, grains: Mapping[str, Any]) -> Pillar:
        if not self._quick:
            raise _NeedsSalt
        source = pillar_source.read(self._opts, lambda: self._render_files(minion, grains))
        pillar, errors = self._shared.ext_pillar(yaml_scalars.values_only(source.data))
        if errors or source.has_errors:
            raise _NeedsSalt
        return pillar_loader.check_source(self._shared, validation.to_plain_data(pillar), lambda: source)

    def _render_files(self, minion: str, grains: Mapping[str, Any]) -> tuple[Any, list[str]]:
        grains = validation.to_plain_data(grains)
        # A copy throughout, since Jinja can change what is in it.
        opts = {**validation.to_plain_data(self._base), "id": minion, "minion_id": minion, "grains": grains}
        self._renderers.context = {"grains": grains, "opts": opts, "pillar": {}, "salt": _NoFunctions()}
        self._shared.minion_id = minion
        pillar, errors = self._shared.render_pillar(self._matches(minion, opts))
        return pillar, errors

    @cached_property
    def _base(self) -> dict[str, Any]:
        return dict(self._shared.opts)

    def _matches(self, minion: str, opts: dict[str, Any]) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for env, targets in self._top_for(minion).items():
            for target, body in targets.items() if opts["pillarenv"] in (None, "", env) else ():
                kind = _kind(body)
                if kind not in _ID_AND_GRAINS_ONLY or re.search(r"\b(?![EGLP])[A-Z]\S?@", str(target)):
                    raise _NeedsSalt
                match = self._shared.matchers[f"{kind}_match.match"]
                if _spelt_out(target, kind) or match(target, opts=opts, minion_id=minion):
                    files = found.setdefault(env, [])
                    files += [item for item in body if isinstance(item, str) and item not in files]
        return found
