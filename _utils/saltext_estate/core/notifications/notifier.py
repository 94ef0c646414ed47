"""Sends one message at the end of a run that has news. Nothing here can fail the run."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Mapping
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.errors import InputError, log_failure
from saltext_estate.core.output.results import Report, run_to_report
from saltext_estate.core.providers.base import get_mapping
from saltext_estate.core.runtime import pillar_loader
from saltext_estate.core.runtime.salt_internals import master_process

from . import delivery
from .config import KEY, NotifyConfig
from .message import Message, compose

log = logging.getLogger(__name__)


def run_and_notify(
    opts: Mapping[str, Any], runner: str, user: str, work: Callable[[], Report], checks_drift: bool = False
) -> Report:
    """
    Call ``work``, and tell of its news. A message that is not delivered adds a warning to the summary.

    A person at a terminal sees the result. So their drift check tells nobody, nor does a run that was refused
    before it reached a host.
    """
    is_watched = master_process.runs_in_salt_run(opts) and sys.stderr.isatty()

    def notify(report: Report) -> Report:
        is_private = is_watched and (checks_drift or not report.results)
        problems = [] if is_private else _notify(opts, runner, user, report, checks_drift)
        for problem in problems:
            log.warning("A notification of %s was not sent: %s", runner, problem)
        if not problems:
            return report
        return report._replace(summary=f"{report.summary}; warning: not notified: {' '.join(problems)}")

    try:
        report = run_to_report(work)
    except Exception as error:  # only its type is sent, since its text may quote a secret
        notify(Report("failed", f"Aborted by an unexpected {type(error).__name__}.", {}, []))
        raise
    return notify(report)


def _notify(opts: Mapping[str, Any], runner: str, user: str, report: Report, checks_drift: bool) -> list[str]:
    try:
        message = compose(runner, str(opts.get("id")), user, report, checks_drift)
        return send(opts, render_master_pillar(opts), message) if message else []
    except Exception as error:  # noqa: BLE001 - the run has ended, and its result must reach the caller
        log_failure(error)
        log.warning("Any notification of %s was not sent, because of %s", runner, type(error).__name__)
        return []


def render_master_pillar(opts: Mapping[str, Any]) -> pillar_loader.Pillar:
    """Return the pillar of the master's id, even if some file fails to render: that may be the news."""
    return pillar_loader.render_pillar({**opts, "file_client": "local"}, {"id": opts["id"]}, opts["id"])


def is_configured(pillar: pillar_loader.Pillar) -> bool:
    """Return whether a pillar names anyone to tell."""
    return bool(get_mapping(pillar, "estate").get("notify"))


def send(opts: Mapping[str, Any], pillar: pillar_loader.Pillar, message: Message | None) -> list[str]:
    """Send a message to those who take one of its kinds, and return the problems. None only checks them."""
    if not is_configured(pillar):
        return []
    try:
        pillar_loader.require_unaltered(pillar, KEY)
        settings = validation.load_or_raise(NotifyConfig, {"notify": pillar["estate"]["notify"]}, "estate")
    except InputError as error:
        log_failure(error)
        return str(error).split("\n")
    urls = {
        f"pillar {KEY}:{index}": recipient.url
        for index, recipient in enumerate(settings.notify)
        if message is None or set(recipient.kinds).intersection(message.kinds)
    }
    log.debug("Notifying the recipients %s of %s", list(urls), message and message.kinds)
    return delivery.deliver({**opts, "pillar": pillar}, urls, message)
