"""Applies an SLS on this minion, and returns its changes typed, whether its states are ours or Salt's."""

from __future__ import annotations

import dataclasses
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import salt.state
import salt.utils.url
from salt.exceptions import CommandExecutionError

from saltext_estate.core.config.file_sources import SALT_PREFIX
from saltext_estate.core.errors import EstateError, TransientError
from saltext_estate.core.plan import context
from saltext_estate.core.plan.changes import Action, Change, Diff, describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.plan.result import TYPED_KEY, Result
from saltext_estate.core.waiting import Deadline, retry_until

log = logging.getLogger(__name__)

_DELETING_FUNCTIONS = ("absent", "removed", "purged")
_STATE_RUN_WAIT = 3600  # seconds
_TAG_SEPARATOR = "_|-"
_REQUISITE_FAILED = "One or more requisite failed"  # before 3008, Salt has no flag for this


class StateResult(NamedTuple):
    """The result of one state. Its changes' paths do not have the state's name."""

    id: str
    name: str  # the id without the formula's prefix, and with the module if an earlier state has that id
    result: Result
    has_run: bool  # False if one of its requisites failed


class _Tag(NamedTuple):
    """The parts of the key under which Salt returns a state's result."""

    module: str
    id: str
    name: str
    function: str

    @classmethod
    def parse(cls, text: str) -> _Tag:
        module, state_id, *name_parts, function = text.split(_TAG_SEPARATOR)
        if function == "mod_watch":  # Salt runs a state again under this id for ``listen``
            state_id = state_id.removeprefix("listener_")
        return cls(module, state_id, _TAG_SEPARATOR.join(name_parts), function)


def combine_states(states: Sequence[StateResult]) -> Result:
    """
    Return one result, with each change under its state's name. A failure hides those that it caused.

    It is never ``invalid``, which would stop the work on every other host.
    """
    if any(state.has_run and not state.result.ok for state in states):
        states = [state for state in states if state.has_run]
    results = [state.result.under(state.name) if state.name else state.result for state in states]
    return dataclasses.replace(Result.combine(results), invalid=False)


class FormulaRun:
    """
    Runs one SLS for one scope.

    Our own states check each change against a saved plan. Salt's cannot, so make the real run through
    ``run_unit``, which checks a dry run first.
    """

    def __init__(
        self,
        functions: Mapping[str, Callable[..., Any]],
        system: str,
        scope: str,
        sls: str,
        *,
        has_salt_states: bool = True,
        exclude_ids: Sequence[str] = (),
    ) -> None:
        """
        Without ``has_salt_states``, a real run saves compiling the SLS to bind their arguments.

        ``exclude_ids`` are the states of other scopes, which are left out.
        """
        self._exclusions = {"exclude": [{"id": state_id} for state_id in exclude_ids]} if exclude_ids else {}
        self._has_salt_states = has_salt_states
        self._functions = functions
        self._recorder = Recorder(system, scope, dry_run=True)
        self._sls = sls

    def run(self, dry_run: bool) -> Result:
        """Wait for any other state run, apply the SLS, and return one result for its states."""
        retry_until(Deadline(_STATE_RUN_WAIT), self.require_no_state_run, longest_pause=1)
        return combine_states(self.run_states(dry_run))

    def require_no_state_run(self) -> None:
        """Raise TransientError while another job applies states."""
        state_runs = self._functions["state.running"]()
        if state_runs:
            raise TransientError(f"{state_runs[0]}. Nothing was changed.")

    def run_states(self, dry_run: bool) -> list[StateResult]:
        """Apply the SLS, and return each state's result. Raises EstateError if it does not render."""
        if not dry_run and self._has_salt_states:
            log.debug("%s has %d states to bind", self._sls, len(self._chunks))  # before they change it
        with context.activate(context.current_or_default()):
            returns = self._call("state.sls", test=dry_run, **self._exclusions)
        if not isinstance(returns, dict) or not all(map(_is_state_return, returns.values())):
            raise EstateError("\n".join(map(str, returns)) if isinstance(returns, list) else str(returns))
        ordered = sorted(returns.items(), key=lambda item: item[1]["__run_num__"])
        name_counts = Counter(tag[:2] for tag in {_Tag.parse(text)[:3] for text in returns})
        first_changed_modules: dict[str, str] = {}  # by id
        states = []
        for text, state in ordered:
            tag = _Tag.parse(text)
            result = self._read_result(tag, state, dry_run, has_siblings=name_counts[tag[:2]] > 1)
            name = tag.id.removeprefix(f"{self._sls.replace('_', '-')}-")
            if result.changes and first_changed_modules.setdefault(tag.id, tag.module) != tag.module:
                name += f" ({tag.module})"
            is_blocked = state["result"] is False and str(state["comment"]).startswith(_REQUISITE_FAILED)
            states.append(StateResult(tag.id, name, result, has_run=not is_blocked))
        return states

    def _call(self, function: str, **arguments: Any) -> Any:
        """Call a function of Salt's ``state`` module on the SLS, whatever other state run there is."""
        pillarenv = context.current_or_default().pillarenv
        if pillarenv:
            arguments["pillarenv"] = pillarenv
            arguments["cache_name"] = "estate-branch"  # or state.highstate cache=True would apply the branch
        try:
            return self._functions[function](self._sls, concurrent=True, queue=False, **arguments)
        except CommandExecutionError as error:
            raise EstateError(str(error)) from error

    def _read_result(self, tag: _Tag, state: Mapping[str, Any], dry_run: bool, has_siblings: bool) -> Result:
        """Return one state's result. ``has_siblings`` if its id has several ``names``."""
        if TYPED_KEY in state:
            result = Result.from_wire(state[TYPED_KEY])
        else:
            result = Result(str(state["comment"]), warnings=list(state.get("warnings", ())))
            if state["changes"] or state["result"] is None or (dry_run and self._changes_schedule(tag)):
                keys = (tag.name,) if has_siblings else ()
                attributes = dict(_flatten(state["changes"] or state["comment"], keys))
                result.changes.append(self._describe_salt_state(tag, attributes))
        if state["result"] is False and result.ok:
            result.status = "failed"
            result.comment = str(state["comment"])
        return result

    def _changes_schedule(self, tag: _Tag) -> bool:
        """Return whether a state would add or remove a scheduled job. Salt's dry run may not report that."""
        if tag.module != "schedule" or tag.function not in ("present", "absent"):
            return False
        is_scheduled = tag.name in self._functions["schedule.list"](show_all=True, return_yaml=False)
        return is_scheduled != (tag.function == "present")

    @cached_property
    def _chunks(self) -> list[Mapping[str, Any]]:
        """Each state's function and arguments. Only fingerprints need them."""
        if not context.current_or_default().key:
            return []
        # Anything but a mapping is an error, which the run itself reports.
        return [chunk for chunk in self._call("state.show_low_sls", test=True) if isinstance(chunk, Mapping)]

    def _describe_salt_state(self, tag: _Tag, attributes: Mapping[str, Diff]) -> Change:
        """
        Return the change of one of Salt's states.

        Those report other ``changes`` in a dry run than in a real one. So a plan binds the state's arguments.
        """
        chunks = [chunk for chunk in self._chunks if (chunk["state"], chunk["__id__"]) == tag[:2]]
        chunks = [chunk for chunk in chunks if str(chunk["name"]) == tag.name] or chunks
        declaration = [self._arguments_to_bind(chunk) for chunk in chunks]
        return self._recorder.describe(
            Action.DELETE if tag.function in _DELETING_FUNCTIONS else Action.UPDATE,
            tag.module,
            tag.id,
            attributes,
            desired={"arguments": declaration},
            identity=declaration,
            disruptive=tag.module == "service" and (tag.function == "dead" or self._is_watching(tag, chunks)),
        )

    def _is_watching(self, tag: _Tag, chunks: Sequence[Mapping[str, Any]]) -> bool:
        """Return whether another state's change can trigger this one, which restarts a service."""
        if any(key in chunk for chunk in chunks for key in ("watch", "watch_any", "listen")):
            return True
        references = [tag.id, tag.name, {tag.module: tag.id}, {tag.module: tag.name}]
        return any(
            reference in references
            for chunk in self._chunks
            for key in ("watch_in", "listen_in")
            for reference in chunk.get(key) or ()
        )

    def _arguments_to_bind(self, chunk: Mapping[str, Any]) -> dict[str, Any]:
        """Return a state's arguments without those that only order it, and the digest of its source files."""
        ordering = {
            "order",
            "name_order",
            *salt.state.STATE_REQUISITE_KEYWORDS,
            *salt.state.STATE_REQUISITE_IN_KEYWORDS,
        }
        arguments = {key: value for key, value in chunk.items() if key not in ordering and key[:2] != "__"}
        sources = chunk["source"] if isinstance(chunk.get("source"), list) else [chunk.get("source")]
        arguments["source digests"] = [
            self._hash_source(str(source), chunk["__env__"])
            for source in sources
            if str(source).startswith(SALT_PREFIX)
        ]
        return arguments

    def _hash_source(self, url: str, default_saltenv: str) -> Any:
        """Return the digest of the file at a ``salt://`` address, or those of the files in that folder."""
        hash_file = self._functions["cp.hash_file"]
        digest = hash_file(url, default_saltenv)
        if digest:
            return digest
        path, saltenv = salt.utils.url.parse(url)
        saltenv = saltenv or default_saltenv
        names = self._functions["cp.list_master"](saltenv, f"{path.rstrip('/')}/")
        return {name: hash_file(SALT_PREFIX + name, saltenv) for name in names}


def _is_state_return(value: Any) -> bool:
    return isinstance(value, Mapping) and value.keys() >= {"__run_num__", "result", "changes", "comment"}


def _flatten(changes: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[str, Diff]]:
    """Yield the name and values of each entry in a state's ``changes``. Some states give only a new value."""
    if not isinstance(changes, Mapping) or not changes:
        yield ": ".join(keys), describe_change(None, changes)
    elif "old" in changes and "new" in changes:
        yield ": ".join(keys), describe_change(changes["old"], changes["new"])
    else:
        for key, nested_changes in changes.items():
            yield from _flatten(nested_changes, (*keys, str(key)))
