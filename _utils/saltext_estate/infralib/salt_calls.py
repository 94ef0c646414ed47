"""The door for Salt's functions and states: arguments in, and nothing secret out."""

from __future__ import annotations

import getpass
import os
from collections.abc import Callable, Mapping
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.errors import EstateError, InputError, describe_os_error
from saltext_estate.core.output.results import Outcome, build_outcome
from saltext_estate.infralib.engine.plan_apply import Tell

from .account import Account

Answer = dict[str, Any]


def names(given: Any) -> list[str]:
    return validation.parse_argument("steps", validation.parse_names, given)


def who(by: str | None, job: Mapping[str, Any]) -> dict[str, str | None]:
    """``job`` has what Salt adds to a call. Any other argument is a slip, perhaps for ``test``."""
    if strays := [key for key in job if not key.startswith("__")]:
        raise InputError(f"There is no argument {strays[0]}. Nothing was changed.")
    user = job.get("__pub_user") or os.environ.get("SUDO_USER") or getpass.getuser()
    return {"by": str(by or user), "salt_user": user, "jid": job.get("__pub_jid")}


def telling(account: Account, tag: str | None) -> Tell:
    """Sends an event about each step, if there is a ``tag`` for them."""

    def tell(step: str, status: str, comment: str) -> None:
        if tag:
            comment = account.redactor.mask_known_secrets(comment)
            account.functions["event.send"](tag, {"step": step, "status": status, "comment": comment})

    return tell


def answered(account: Account, work: Callable[[], Answer], reveal: bool = False) -> Answer:
    try:
        answer = work()
    except EstateError as err:
        raise EstateError(account.redactor.mask_known_secrets(str(err))) from None
    except OSError as err:
        raise EstateError(describe_os_error(err)) from None
    answer["warnings"] = list(dict.fromkeys([*account.warnings, *answer.get("warnings", ())]))
    # A password that is also a word, such as "apply" or a step's name, must not garble what programs read.
    kept: Answer = {key: answer[key] for key in ("status", "prefix") if key in answer}
    return answer if reveal else {**account.redactor.mask_known_secrets(answer), **kept}


def as_outcome(answer: Answer) -> Outcome:
    """For a state, which fails while a plan waits for approval."""
    steps = answer["steps"]
    changes = {name: one["changes"] for name, one in steps.items() if one["changes"]}
    changes |= {"the backend": answer["backend"]} if answer["backend"] else {}
    lines = [f"{name}: {one['status']}. {one['comment']}" for name, one in steps.items() if one["comment"]]
    comment = "\n".join([answer["summary"], *lines])
    if not answer["result"]:
        raise EstateError(comment, changes=changes)
    return build_outcome(comment, changes, *answer["warnings"])
