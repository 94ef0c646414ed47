"""What Salt's ``service`` module lacks: one-shot units, and text that is safe in a unit file."""

from __future__ import annotations

from collections.abc import Iterable

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.edits import Edits
from saltext_estate.core.waiting import Deadline, retry

from . import commands

_PROPERTIES = (
    "Id,LoadState,ActiveState,UnitFileState,Result,ConditionResult,ExecMainStatus,ExecMainExitTimestamp"
)


def systemctl(*arguments: str, timeout: float = 120, check: bool = True) -> commands.CommandResult:
    return commands.run(["systemctl", "--no-ask-password", *arguments], timeout, check=check)


def unit_properties(*units: str) -> list[dict[str, str]]:
    """The properties of each unit, in order. A unit that does not exist has ``LoadState`` ``not-found``."""
    blocks = systemctl("show", f"--property={_PROPERTIES}", "--", *units).stdout.strip().split("\n\n")
    return [dict(line.split("=", 1) for line in block.splitlines()) for block in blocks]


def restart(unit: str) -> None:
    systemctl("daemon-reload")
    systemctl("restart", "--", unit)


def enable(edits: Edits, unit: str) -> None:
    if (state := unit_properties(unit)[0]["UnitFileState"]) not in ("enabled", "static"):
        edits.do(unit, state or None, "enabled", lambda: systemctl("enable", "--", unit))


def wait_until_idle(unit: str, deadline: Deadline) -> None:
    def idle() -> None:
        if unit_properties(unit)[0]["ActiveState"] in ("activating", "deactivating"):
            raise EstateError(f"{unit} is still running after {deadline.seconds:g} s.")

    retry(idle, EstateError, deadline, longest_pause=1)


def run_once(unit: str, deadline: Deadline) -> str:
    """Run a one-shot unit to its end. Returns why it failed, or nothing."""
    wait_until_idle(unit, deadline)  # a start would join that run, which read its files before our change
    systemctl("reset-failed", "--", unit, check=False)  # also resets the limit on starts
    try:
        started = systemctl("start", "--", unit, timeout=deadline.remaining, check=False)
    except commands.CommandTimeoutError:
        return f"{unit} has not finished within {deadline.seconds:g} s, and is still running."
    state = unit_properties(unit)[0]
    if state["LoadState"] != "loaded":
        return f"{unit} is {state['LoadState']}."
    if started.status:
        return f"{unit} failed ({state['Result']}, status {state['ExecMainStatus']})."
    # With nothing that refers to it, a finished unit is unloaded and forgets its condition too.
    condition = systemctl("show", "--property=ConditionTimestamp", "--value", "--", unit).stdout.strip()
    if condition and state["ConditionResult"] == "no":
        return f"{unit} did not run, because one of its conditions is not met."
    return ""


def format_exec_start(argv: Iterable[str]) -> str:
    """For ``ExecStart=``, which would expand ``%`` and ``$`` and split at ``;``."""
    escapes = {ord("\\"): "\\\\", ord('"'): '\\"', ord("%"): "%%", ord("$"): "$$"}
    escapes |= {code: f"\\x{code:02x}" for code in range(32)}
    return " ".join(f'"{word.translate(escapes)}"' for word in argv)
