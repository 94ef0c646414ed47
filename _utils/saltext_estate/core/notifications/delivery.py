"""
Sends a message through Apprise, in one process for each recipient.

A URL holds a credential, and Apprise, urllib3 and sdb drivers log it. So each process first switches off its
logging. It also ends itself at the deadline, which no library's own timeout would ensure.
"""

from __future__ import annotations

import importlib.util
import logging
import signal
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import salt.utils.sdb
from pydantic import SecretStr

from saltext_estate.core.config import secrets
from saltext_estate.core.errors import InputError
from saltext_estate.core.runtime import forks

from .message import Message

DEADLINE_SECONDS = 15.0

# Apprise escapes text for the services that it knows to read markup. It sends text unescaped to these.
_READ_TEXT_AS_MARKDOWN = ("Discord", "Guilded", "Mattermost", "Zulip")
_APPRISE_TYPES = {"failure": "failure", "approval": "info", "drift": "warning"}


def deliver(opts: Mapping[str, Any], urls: Mapping[str, SecretStr], message: Message | None) -> list[str]:
    """
    Send a message to these URLs, which are by their place in the settings, and return each one's problem.

    Without a message, they are only looked up and checked. ``opts`` must have the pillar, which may hold an
    sdb profile.
    """
    if urls and not importlib.util.find_spec("apprise"):
        return [f"{next(iter(urls))}: this needs Apprise. Install saltext-estate[notify] with salt-pip."]
    tasks = {where: partial(_send_silently, opts, url, message) for where, url in urls.items()}
    problems = dict(forks.run_parallel(tasks, len(tasks)))
    too_slow = f"no answer within {DEADLINE_SECONDS:g} s."
    return [f"{where}: {problems[where] or too_slow}" for where in tasks if problems[where] != ""]


def _send_silently(opts: Mapping[str, Any], url: SecretStr, message: Message | None) -> str:
    """Do the work of one forked process. Return its problem, which never quotes the URL, or ``""``."""
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, DEADLINE_SECONDS)
    try:
        _send(_look_up_url(opts, url), message)
    except InputError as error:
        return str(error)
    except Exception as error:  # noqa: BLE001 - each service raises its own, and may quote its URL
        return f"Apprise raised {type(error).__name__}."
    return ""


def _look_up_url(opts: Mapping[str, Any], url: SecretStr) -> str:
    resolve = partial(salt.utils.sdb.sdb_get, opts=dict(opts))
    try:
        return secrets.read_secret(url.get_secret_value().strip(), resolve).strip()
    except ValueError as error:
        raise InputError(str(error)) from error


def _send(url: str, message: Message | None) -> None:
    import apprise

    service = apprise.Apprise.instantiate(url)
    if service is None:
        raise InputError("Apprise does not accept this URL.")
    if not service.verify_certificate:
        raise InputError("certificates must be verified. Remove verify= from this URL.")
    if message is None:
        return
    body = message.body
    if str(service.service_name) in _READ_TEXT_AS_MARKDOWN:
        body = f"```\n{body}\n```"
    notify_type = _APPRISE_TYPES[message.kinds[0]] if message.kinds else "info"
    if not apprise.Apprise(service).notify(body, message.title, notify_type, body_format="text"):
        raise InputError(f"{service.service_name} was not reached, not trusted, or refused the message.")
