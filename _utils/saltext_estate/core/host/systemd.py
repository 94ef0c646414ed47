"""Controls systemd units where Salt's ``service`` module cannot: one-shot runs, and quoting in unit files."""

from __future__ import annotations

from collections.abc import Iterable

from saltext_estate.core.errors import EstateError, TransientError, log_failure
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.waiting import Deadline, retry_until

from . import commands

_PROPERTIES = (
    "Id,LoadState,ActiveState,UnitFileState,Result,ConditionResult,ExecMainStatus,ExecMainExitTimestamp"
)


def systemctl(*arguments: str, timeout: float = 120, check: bool = True) -> commands.CommandResult:
    """Run ``systemctl``, which is told never to prompt for a password."""
    return commands.run(["systemctl", "--no-ask-password", *arguments], timeout, check=check)


def unit_properties(*units: str) -> list[dict[str, str]]:
    """Return the properties of each unit, in order. A missing unit has the ``LoadState`` ``not-found``."""
    blocks = systemctl("show", f"--property={_PROPERTIES}", "--", *units).stdout.strip().split("\n\n")
    return [dict(line.split("=", 1) for line in block.splitlines()) for block in blocks]


def restart(unit: str) -> None:
    """Reload the unit files, and restart a unit."""
    systemctl("daemon-reload")
    systemctl("restart", "--", unit)


def enable(recorder: Recorder, unit: str) -> None:
    """Enable a unit that is neither enabled nor static."""
    state = unit_properties(unit)[0]["UnitFileState"]
    if state not in ("enabled", "static"):
        attributes = {unit: describe_change(state or None, "enabled")}
        desired = {"enabled": True}
        recorder.update("service", unit, attributes, lambda: systemctl("enable", "--", unit), desired=desired)


def wait_until_idle(unit: str, deadline: Deadline) -> None:
    """Wait until a unit is neither starting nor stopping. A failure of ``systemctl`` is retried too."""

    def require_idle() -> None:
        if unit_properties(unit)[0]["ActiveState"] in ("activating", "deactivating"):
            raise TransientError(f"{unit} is still running after {deadline.seconds:g} s.")

    retry_until(deadline, require_idle, also_on=(EstateError,), longest_pause=1)


def run_once(unit: str, deadline: Deadline) -> str:
    """Run a one-shot unit to its end. Return why it failed, or nothing if it succeeded."""
    # Starting a running unit would only wait for that run, which read its files before our change.
    wait_until_idle(unit, deadline)
    systemctl("reset-failed", "--", unit, check=False)  # also resets the limit on starts
    try:
        start_result = systemctl("start", "--", unit, timeout=deadline.remaining, check=False)
    except commands.CommandTimeoutError as error:
        log_failure(error)
        return f"{unit} has not finished within {deadline.seconds:g} s, and is still running."
    properties = unit_properties(unit)[0]
    if properties["LoadState"] != "loaded":
        return f"{unit} is {properties['LoadState']}."
    if start_result.status:
        return f"{unit} failed ({properties['Result']}, status {properties['ExecMainStatus']})."
    # systemd unloads a finished unit that nothing refers to. Its ConditionResult is then "no", with no time.
    checked_at = systemctl("show", "--property=ConditionTimestamp", "--value", "--", unit).stdout.strip()
    if checked_at and properties["ConditionResult"] == "no":
        return f"{unit} did not run, because one of its conditions is not met."
    return ""


def format_exec_start(argv: Iterable[str]) -> str:
    """Quote a command for ``ExecStart=``, where systemd would expand ``%`` and ``$`` and split at ``;``."""
    escapes = {ord("\\"): "\\\\", ord('"'): '\\"', ord("%"): "%%", ord("$"): "$$"}
    escapes |= {code: f"\\x{code:02x}" for code in range(32)}
    return " ".join(f'"{word.translate(escapes)}"' for word in argv)
