"""
Records the consoles, ended sessions and outlet switches that were sent straight to a proxy minion.

No runner sees those jobs, and a proxy cannot write on the master. So they are copied from Salt's job cache.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping
from datetime import datetime, timezone
from typing import Any

import salt.loader
import salt.utils.args

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.host import file_io
from saltext_estate.core.output import change_log
from saltext_estate.core.runtime import run_history
from saltext_estate.nodegrid import addresses
from saltext_estate.nodegrid.console import history

log = logging.getLogger(__name__)

_JID = re.compile(r"\d{20}(_\d+)?")
_FUNCTION_NOT_FOUND = 254  # the return code from a minion that is no Nodegrid


def record_jobs(opts: Mapping[str, Any]) -> None:
    """Write a record for each such job in the job cache, unless it has a final one."""
    returners = salt.loader.returners(dict(opts), {})
    cache = opts["master_job_cache"]
    try:
        for jid, job in returners[f"{cache}.get_jids"]().items():
            system, _, function = str(job["Function"]).partition(".")
            if system != addresses.SYSTEM or function not in history.PARAMETERS or not _JID.fullmatch(jid):
                continue
            arguments = history.name_arguments(
                function, *salt.utils.args.parse_input(job["Arguments"], condition=False)
            )
            path = run_history.job_record_path(opts, jid)
            is_final = path.exists() and run_history.read_record(path)["status"] != "pending"
            if history.acts(function, arguments) and not is_final:
                minions = returners[f"{cache}.get_load"](jid).get("Minions", ())
                returns = dict.fromkeys(minions) | returners[f"{cache}.get_jid"](jid)
                _write_record(opts, jid, job, arguments, returns)
    except FileNotFoundError:  # this master has not run a job yet
        return
    except (EstateError, KeyError, OSError) as error:  # KeyError: this kind of job cache cannot be listed
        log_failure(error)
        log.warning("estate.history may lack jobs that were sent to Nodegrid proxies: %s", error)


def _write_record(
    opts: Mapping[str, Any],
    jid: str,
    job: Mapping[str, Any],
    arguments: Mapping[str, Any],
    returns: Mapping[str, Mapping[str, Any] | None],
) -> None:
    """Write a job's change log and then its record. ``returns`` has None for a minion without a return."""
    made = {}
    unconfirmed = {}
    for minion, reply in returns.items():
        returned = reply["return"] if reply else None
        if isinstance(returned, Mapping) and isinstance(returned.get("changes"), Mapping):
            made[minion] = history.list_changes(minion, returned["changes"])
        elif not reply or reply.get("retcode") != _FUNCTION_NOT_FOUND:
            unconfirmed[minion] = [change_log.LoggedChange(f"{addresses.SYSTEM}:{minion}")]
    silent = [minion for minion, reply in returns.items() if not reply]
    status = "ok"
    summary = f"job {jid}"
    if unconfirmed:
        status = "pending" if silent else "failed"
        summary += (
            f": {'no return from' if silent else 'failed on'} {format_names(silent or list(unconfirmed))}"
        )
    started = datetime.strptime(jid[:14], "%Y%m%d%H%M%S").replace(tzinfo=timezone.utc)
    lines = [
        change_log.format_line(change_log.MADE, made, started),
        change_log.format_line(change_log.UNCONFIRMED, unconfirmed, started),
    ]
    record = {
        "runner": job["Function"],
        "arguments": {"tgt": job["Target"], **history.select_recorded(arguments)},
        "user": str(job["User"]),
        "started": f"{started:%Y-%m-%dT%H:%M:%SZ}",
        "status": status,
        "summary": summary,
    }
    path = run_history.job_record_path(opts, jid)
    file_io.write_atomic(run_history.change_log_path(path), "".join(lines).encode())
    file_io.write_document(path, run_history.VERSION, record)
