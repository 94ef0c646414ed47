"""Applies an SLS on this minion, and returns its changes typed, whether its states are ours or Salt's."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import salt.state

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


class StateResult(NamedTuple):
    """The result of one state. Its changes' paths do not have the state's name."""

    id: str
    name: str  # the id without the formula's prefix, and with the module if an earlier state has that id
    result: Result
    has_run: bool  # False if one of its requisites failed


class FormulaRun:
    """
    Runs one SLS for one scope.

    Our own states check each change against a saved plan. Salt's cannot, so make the real run through
    ``run_unit``, which checks a dry run first.
    """

    def __init__(
        self, functions: Mapping[str, Callable[..., Any]], system: str, scope: str, sls: str
    ) -> None:
        self._functions = functions
        self._recorder = Recorder(system, scope, dry_run=True)
        self._sls = sls

    def run(self, dry_run: bool) -> Result:
        """Wait for any other state run, apply the SLS, and return one result for its states."""
        retry_until(Deadline(_STATE_RUN_WAIT), self.require_no_state_run, longest_pause=1)
        states = self.run_states(dry_run)
        if any(state.has_run and not state.result.ok for state in states):
            states = [state for state in states if state.has_run]
        return Result.combine(state.result.under(state.name) for state in states)

    def require_no_state_run(self) -> None:
        """Raise TransientError while another job applies states."""
        state_runs = self._functions["state.running"]()
        if state_runs:
            raise TransientError(f"{state_runs[0]}. Nothing was changed.")

    def run_states(self, dry_run: bool) -> list[StateResult]:
        """Apply the SLS, and return each state's result. Raises EstateError if it does not render."""
        if not dry_run:
            log.debug("%s has %d states to bind", self._sls, len(self._declarations))  # before they change it
        with context.activate(context.current() or context.PlanContext()):
            returns = self._functions["state.sls"](self._sls, test=dry_run, concurrent=True, queue=False)
        if not isinstance(returns, dict):
            raise EstateError("\n".join(map(str, returns)) if isinstance(returns, list) else str(returns))
        states: list[StateResult] = []
        for tag, state in sorted(returns.items(), key=lambda item: item[1]["__run_num__"]):
            module, state_id, *_, function = tag.split("_|-")
            name = state_id.removeprefix(f"{self._sls.replace('_', '-')}-")
            if any(earlier.id == state_id and earlier.result.changes for earlier in states):
                name += f" ({module})"
            if TYPED_KEY in state:
                result = Result.from_wire(state[TYPED_KEY])
            else:
                result = Result(str(state["comment"]), warnings=list(state.get("warnings", ())))
                if state["changes"] or state["result"] is None:
                    result.changes.append(self._describe_salt_state(module, state_id, function, state))
            if state["result"] is False and result.ok:
                result.status = "failed"
                result.comment = str(state["comment"])
            states.append(StateResult(state_id, name, result, state.get("__state_ran__", True)))
        return states

    @cached_property
    def _declarations(self) -> dict[tuple[str, str], list[dict[str, Any]]]:
        """Each state's function and arguments, by its module and id. Only fingerprints need them."""
        if not (context.current() or context.PlanContext()).key:
            return {}
        declarations: dict[tuple[str, str], list[dict[str, Any]]] = {}
        for chunk in self._functions["state.show_low_sls"](
            self._sls, test=True, concurrent=True, queue=False
        ):
            if isinstance(chunk, Mapping):  # otherwise an error, which the run itself reports
                declarations.setdefault((chunk["state"], chunk["__id__"]), []).append(dict(chunk))
        return declarations

    def _describe_salt_state(
        self, module: str, state_id: str, function: str, state: Mapping[str, Any]
    ) -> Change:
        """
        Return the change of one of Salt's states.

        Those report other ``changes`` in a dry run than in a real one. So a plan binds the state's arguments.
        """
        chunks = self._declarations.get((module, state_id), [])
        declaration = [self._arguments_to_bind(chunk) for chunk in chunks]
        is_watching = any("watch" in chunk for chunk in chunks)
        return self._recorder.describe(
            Action.DELETE if function in _DELETING_FUNCTIONS else Action.UPDATE,
            module,
            state_id,
            dict(_flatten(state["changes"] or state["comment"])),
            desired={"arguments": declaration},
            identity=declaration,
            disruptive=module == "service" and (function == "dead" or is_watching),
        )

    def _arguments_to_bind(self, chunk: Mapping[str, Any]) -> dict[str, Any]:
        """Return a state's arguments without those that only order it, and the digest of its source files."""
        ordering = {"order", *salt.state.STATE_REQUISITE_KEYWORDS, *salt.state.STATE_REQUISITE_IN_KEYWORDS}
        arguments = {key: value for key, value in chunk.items() if key not in ordering and key[:2] != "__"}
        sources = chunk["source"] if isinstance(chunk.get("source"), list) else [chunk.get("source")]
        arguments["source digests"] = [
            self._functions["cp.hash_file"](source, chunk["__env__"])
            for source in sources
            if str(source).startswith(SALT_PREFIX)
        ]
        return arguments


def _flatten(changes: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[str, Diff]]:
    """Yield the name and values of each entry in a state's ``changes``. Some states give only a new value."""
    if not isinstance(changes, Mapping) or not changes:
        yield ": ".join(keys), describe_change(None, changes)
    elif "old" in changes and "new" in changes:
        yield ": ".join(keys), describe_change(changes["old"], changes["new"])
    else:
        for key, nested_changes in changes.items():
            yield from _flatten(nested_changes, (*keys, str(key)))
