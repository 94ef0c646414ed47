"""Connects Salt's functions and states to the commands: parses their arguments, and masks their returns."""

from __future__ import annotations

import getpass
import os
from collections.abc import Callable, Mapping
from typing import Any

from salt.exceptions import CommandExecutionError

from saltext_estate.core.config import validation
from saltext_estate.core.errors import EstateError, InputError, describe_os_error
from saltext_estate.infralib.backend.pending_plans import DecidedBy
from saltext_estate.infralib.engine.plan_apply import StepProgressCallback

from .account import Account

CommandReturn = dict[str, Any]


def parse_step_names(steps: Any) -> list[str]:
    """Parse the ``steps`` argument, which is a list or names with commas. None gives an empty list."""
    return validation.parse_argument("steps", validation.parse_names, steps)


def identify_caller(by: str | None, job_kwargs: Mapping[str, Any]) -> DecidedBy:
    """
    Return who approves or rejects a plan, from ``by`` and the ``__pub_*`` arguments that Salt adds.

    Any other argument is refused, because it may be a misspelt ``test``.
    """
    for key in job_kwargs:
        if not key.startswith("__"):
            raise InputError(f"There is no argument {key}. Nothing was changed.")
    user = job_kwargs.get("__pub_user") or os.environ.get("SUDO_USER") or getpass.getuser()
    return {"by": str(by or user), "salt_user": user, "jid": job_kwargs.get("__pub_jid")}


def make_progress_callback(account: Account, event_tag: str | None) -> StepProgressCallback:
    """Return a callback that sends each step's status as an event. Without a tag, it does nothing."""

    def send_event(step: str, status: str, comment: str) -> None:
        if event_tag:
            comment = account.redactor.mask_known_secrets(comment)
            account.functions["event.send"](event_tag, {"step": step, "status": status, "comment": comment})

    return send_event


def run_masked(account: Account, command: Callable[[], CommandReturn], reveal: bool = False) -> CommandReturn:
    """Run a command, add the account's warnings, and mask secrets. ``reveal`` unmasks only its return."""
    try:
        result = command()
    except EstateError as error:
        # The cause has the same text, with its secrets unmasked.
        raise EstateError(account.redactor.mask_known_secrets(str(error))) from None
    except OSError as error:
        raise EstateError(describe_os_error(error)) from error
    result["warnings"] = list(dict.fromkeys([*account.warnings, *result.get("warnings", ())]))
    # A password that is also an ordinary word must not garble the fields that programs read.
    unmasked_fields: CommandReturn = {key: result[key] for key in ("status", "prefix") if key in result}
    return result if reveal else {**account.redactor.mask_known_secrets(result), **unmasked_fields}


def to_state_result(result: CommandReturn) -> dict[str, Any]:
    """Convert a command's return for ``state_return``. Raises if it failed or waits for approval."""
    steps = result["steps"]
    changes = {name: step["changes"] for name, step in steps.items() if step["changes"]}
    if result["backend"]:
        changes["the backend"] = result["backend"]
    lines = [
        f"{name}: {step['status']}. {step['comment']}" for name, step in steps.items() if step["comment"]
    ]
    comment = "\n".join([result["summary"], *lines])
    if not result["result"]:
        raise CommandExecutionError(comment, {"changes": changes})
    return {"changes": changes, "comment": comment, "warnings": result["warnings"]}
