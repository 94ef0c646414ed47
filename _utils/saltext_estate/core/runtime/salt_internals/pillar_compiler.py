"""
Renders the pillar of many minion ids on the master, much faster than Salt does one by one.

Salt builds a dozen loaders for each id, which is nearly all of the cost. Here one shared compiler serves
every id whose files are YAML, or Jinja that calls no Salt function. Its loaders are never told an id, so they
cannot carry anything from one id to the next. Every other id, and any error, goes through a compiler of its
own. Each checkout of ``git_pillar`` has a shared compiler too, if ``git`` is the first external pillar.

Salt has no API for this. The module replaces ``rend``, ``get_top``, ``ignored_pillars`` and ``minion_id`` on
``salt.pillar.Pillar``, and calls its ``render_pillar``, ``ext_pillar`` and ``matchers``.
"""

from __future__ import annotations

import glob
import io
import logging
import re
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import jinja2
import salt.pillar
import salt.utils.dictupdate

from saltext_estate.core.config import validation, yaml_scalars
from saltext_estate.core.errors import InputError
from saltext_estate.core.runtime import pillar_loader
from saltext_estate.core.runtime.pillar_loader import Pillar

from . import git_pillar, pillar_source

log = logging.getLogger(__name__)

TopFile = dict[str, dict[str, list[Any]]]  # by environment, then by target

_SHARED_COMPILER_ID = "saltext-estate"
_JINJA_SYNTAX = re.compile(r"\{[{%#]|#jinja2:")  # that header may choose other delimiters
_MINION_DEPENDENT_NAME = re.compile(
    r"grains|opts|pillar|salt(?!env)|import|include|extends|show_full_context"
)
_MATCHERS_ON_ID_AND_GRAINS = ("glob", "pcre", "list", "grain", "grain_pcre", "compound")
_OTHER_COMPOUND_MATCHER = re.compile(r"\b(?![EGLP])[A-Z]\S?@")  # such as I@, which reads pillar
_OPTIONS_NEEDING_OWN_COMPILER = (
    "ext_pillar_first",
    "decrypt_pillar",
    "pillar_opts",
    "jinja_sls_env",
    "jinja_env",
)


class _NeedsOwnCompiler(BaseException):
    """The shared compiler cannot render this id. Salt would catch an Exception and log a render error."""


class _UnavailableFunctions:
    """Takes the place of ``salt`` in a template, and gives up on the shared compiler if it is used."""

    def __getitem__(self, name: str) -> None:
        raise _NeedsOwnCompiler

    def __getattr__(self, name: str) -> None:
        raise AttributeError(name) if name.startswith("_") else _NeedsOwnCompiler


def _may_depend_on_minion(template: str) -> bool:
    try:
        names = [text for _, token_type, text in jinja2.Environment().lex(template) if token_type == "name"]
    except jinja2.TemplateSyntaxError:
        return True
    return "#jinja2:" in template or any(map(_MINION_DEPENDENT_NAME.match, names))


class _SharedRenderers:
    """Takes the place of the shared compiler's renderers, and gives Jinja the variables of the current id."""

    def __init__(self, salt_renderers: Any) -> None:
        self._salt_renderers = salt_renderers
        self.jinja_context: dict[str, Any] | None = None  # None while the top file is rendered

    def __contains__(self, name: str) -> bool:
        return name in self._salt_renderers

    def __getitem__(self, name: str) -> Any:
        if name not in ("jinja", "yaml"):
            raise _NeedsOwnCompiler
        return self._render_jinja if name == "jinja" else self._salt_renderers[name]

    def _render_jinja(self, source: io.StringIO, *args: Any, **kwargs: Any) -> io.StringIO:
        if not _JINJA_SYNTAX.search(source.getvalue()):
            return source
        if self.jinja_context is None and _may_depend_on_minion(source.getvalue()):
            raise _NeedsOwnCompiler
        kwargs["context"] = {**(self.jinja_context or {}), **kwargs.get("context", {})}
        rendered: io.StringIO = self._salt_renderers["jinja"](source, *args, **kwargs)
        return rendered


def _matcher_name(entries: list[Any]) -> str:
    """Return the matcher that the entries under a target of the top file choose."""
    names: list[str] = [entry["match"] for entry in entries if isinstance(entry, dict) and "match" in entry]
    return names[-1] if names else "compound"


def _literal_ids_in(target: object, matcher: str) -> list[str]:
    """Return the ids that a target of the top file writes out, if it can match no others."""
    if not isinstance(target, str):  # Salt matches no id with a number
        return []
    if matcher == "list" or (matcher == "compound" and re.fullmatch(r"L@\S+", target)):
        return target.removeprefix("L@").split(",")
    is_literal = not glob.has_magic(target) and not re.search(r"[\s@]", target)
    return [target] if is_literal and matcher in ("glob", "compound") else []


class PillarCompiler:
    """
    Renders the pillar of any id, with the same result as Salt. The top file is read once if possible.

    ``id_only_ext_pillars`` names the external pillars whose data depends on nothing but the id.
    """

    def __init__(self, opts: Mapping[str, Any], id_only_ext_pillars: Collection[str] = ()) -> None:
        opts = pillar_loader.without_source_check(opts)
        # Inside an external pillar, these options are those of the minion whose pillar is being rendered.
        per_minion = ("grains", "pillar", "minion_id")
        self._opts = {key: value for key, value in opts.items() if key not in per_minion}
        self._opts["file_client"] = "local"
        self._shared_compiler = self._new_salt_compiler(_SHARED_COMPILER_ID, {"id": _SHARED_COMPILER_ID})
        self._renderers = _SharedRenderers(self._shared_compiler.rend)
        self._shared_compiler.rend = self._renderers
        external_pillars = pillar_loader.external_pillar_names(opts)
        if external_pillars[:1] == ["git"] and len(opts["ext_pillar"][0]) == 1:  # _render_files renders it
            self._shared_compiler.opts["ext_pillar"] = list(opts["ext_pillar"][1:])
            del external_pillars[0]
        self._can_share_top = not any(map(opts.get, _OPTIONS_NEEDING_OWN_COMPILER))
        try:
            self._top, errors = self._shared_compiler.get_top()
        except _NeedsOwnCompiler:
            self._top, errors = self._new_salt_compiler(opts["id"], {"id": opts["id"]}).get_top()
            self._can_share_top = False
        self._can_share_compiler = self._can_share_top and set(external_pillars) <= set(id_only_ext_pillars)
        if errors:
            raise InputError("\n".join(f"pillar: {error}" for error in errors))

    def _new_salt_compiler(self, minion: str, grains: Mapping[str, Any]) -> Any:
        opts = {**self._opts, "id": minion}
        plain_grains = validation.to_plain_data(grains)
        return salt.pillar.Pillar(
            opts, plain_grains, minion, opts.get("saltenv"), pillarenv=opts.get("pillarenv")
        )

    @cached_property
    def _targets_by_id(self) -> dict[str | None, list[tuple[int, str, str]]]:
        """Each target's position, environment and text, by the ids that it writes out, or else under None."""
        targets_by_id: dict[str | None, list[tuple[int, str, str]]] = {None: []}
        all_targets = [
            (env, target, entries)
            for env, targets in self._top.items()
            for target, entries in targets.items()
        ]
        for position, (env, target, entries) in enumerate(all_targets):
            for minion in _literal_ids_in(target, _matcher_name(entries)) or [None]:  # type: ignore[list-item]
                targets_by_id.setdefault(minion, []).append((position, env, target))
        return targets_by_id

    @cached_property
    def _git_compilers(self) -> list[PillarCompiler]:
        """A compiler for each checkout of ``git_pillar``, with the options that Salt renders it with."""
        return [
            PillarCompiler(
                {
                    **self._opts,
                    "ext_pillar": [],
                    "pillar_roots": {checkout.env: checkout.roots},
                    "saltenv": checkout.env,
                    "__git_pillar": True,
                }
            )
            for checkout in git_pillar.check_out(self._opts)
            if checkout.roots
        ]

    @property
    def top_files(self) -> list[TopFile]:
        """The top file of ``pillar_roots``, and that of each checkout of ``git_pillar``."""
        return [compiler._top for compiler in (self, *self._git_compilers)]

    @property
    def literal_ids(self) -> list[str]:
        """The ids that the top files write out, as opposed to matching them with a pattern."""
        minion_ids = (
            minion
            for top in self.top_files
            for targets in top.values()
            for target, entries in targets.items()
            for minion in _literal_ids_in(target, _matcher_name(entries))
        )
        return list(dict.fromkeys(filter(None, minion_ids)))

    def _top_for(self, minion: str) -> TopFile:
        """Return the top file without the targets for other ids, so that cost does not grow with them."""
        top: TopFile = {}
        for _, env, target in sorted([*self._targets_by_id[None], *self._targets_by_id.get(minion, ())]):
            top.setdefault(env, {})[target] = list(self._top[env][target])
        return top

    def render(self, minion: str, grains: Mapping[str, Any]) -> Pillar:
        """Return a minion's pillar, with the errors of rendering and of the source check inside it."""
        try:
            return self._render_with_shared_compiler(minion, grains)
        except _NeedsOwnCompiler:
            log.debug("The pillar of %s needs a compiler of its own, which is slower", minion)
        compiler = self._new_salt_compiler(minion, grains)
        if self._can_share_top:
            compiler.get_top = lambda: (self._top_for(minion), [])
            compiler.ignored_pillars = self._shared_compiler.ignored_pillars
        try:
            return pillar_loader.compile_checked(compiler)
        finally:
            compiler.destroy()

    def _render_with_shared_compiler(self, minion: str, grains: Mapping[str, Any]) -> Pillar:
        if not self._can_share_compiler:
            raise _NeedsOwnCompiler
        source = pillar_source.read(self._opts, lambda: self._render_files(minion, grains))
        pillar, errors = self._shared_compiler.ext_pillar(yaml_scalars.values_only(source.data))
        if errors or source.has_errors:
            raise _NeedsOwnCompiler
        return pillar_loader.check_source(
            self._shared_compiler, validation.to_plain_data(pillar), lambda: source
        )

    def _render_files(self, minion: str, grains: Mapping[str, Any]) -> tuple[Any, list[str]]:
        """Render the files in ``pillar_roots``, and merge those in ``git_pillar`` over them."""
        try:
            git_compilers = self._git_compilers
        except InputError as error:  # Salt reports a broken top file inside each pillar
            raise _NeedsOwnCompiler from error
        pillar, errors = self._render_roots(minion, grains)
        git_data: Any = {}
        for compiler in git_compilers:
            data, git_errors = compiler._render_roots(minion, grains)
            git_data = self._merge(git_data, data)
            errors += git_errors
        return self._merge(pillar, git_data) if git_data else pillar, errors

    def _merge(self, base: Any, overrides: Any) -> Any:
        strategy = self._shared_compiler.merge_strategy
        merge_lists = self._opts.get("pillar_merge_lists", False)
        return salt.utils.dictupdate.merge(base, overrides, strategy, self._opts["renderer"], merge_lists)

    def _render_roots(self, minion: str, grains: Mapping[str, Any]) -> tuple[Any, list[str]]:
        if not self._can_share_top:
            raise _NeedsOwnCompiler
        # Deep copies, since a template can change what it is given.
        grains = validation.to_plain_data(grains)
        opts = validation.to_plain_data(self._shared_opts)
        opts |= {"id": minion, "minion_id": minion, "grains": grains}
        self._renderers.jinja_context = {
            "grains": grains,
            "opts": opts,
            "pillar": {},
            "salt": _UnavailableFunctions(),
        }
        self._shared_compiler.minion_id = minion
        pillar, errors = self._shared_compiler.render_pillar(self._matching_sls(minion, opts))
        return pillar, errors

    @cached_property
    def _shared_opts(self) -> dict[str, Any]:
        return dict(self._shared_compiler.opts)

    def _matching_sls(self, minion: str, opts: dict[str, Any]) -> dict[str, list[str]]:
        """Return the names of the SLS files that the top file gives a minion, by environment."""
        sls_by_env: dict[str, list[str]] = {}
        for env, targets in self._top_for(minion).items():
            if opts["pillarenv"] not in (None, "", env):
                continue
            for target, entries in targets.items():
                matcher = _matcher_name(entries)
                if matcher not in _MATCHERS_ON_ID_AND_GRAINS or _OTHER_COMPOUND_MATCHER.search(str(target)):
                    raise _NeedsOwnCompiler
                match = self._shared_compiler.matchers[f"{matcher}_match.match"]
                if _literal_ids_in(target, matcher) or match(target, opts=opts, minion_id=minion):
                    names = sls_by_env.setdefault(env, [])
                    names += [entry for entry in entries if isinstance(entry, str) and entry not in names]
        return sls_by_env
