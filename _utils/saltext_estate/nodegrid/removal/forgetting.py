"""``estate.forget`` for Nodegrids. It works on the master's records, and logs in to no device."""

from __future__ import annotations

import glob
from collections.abc import Collection
from functools import partial

from saltext_estate.core.plan import removals
from saltext_estate.core.plan.changes import Address
from saltext_estate.core.plan.recorder import Recorder, result_of
from saltext_estate.core.plan.result import Result
from saltext_estate.core.providers.stage_run import StageRun
from saltext_estate.nodegrid import addresses

from .exchange import RecordExchange
from .record_file import DeviceRecord, RecordFile

_PROXY_TIMEOUT = 60  # seconds


def forget_in_stage(run: StageRun, patterns: Collection[str]) -> None:
    """Drop what ``patterns`` match from each device's record, after learning what its proxy has recorded."""
    device_ids = [host for host, scopes in run.stage.scopes.items() if scopes]
    proxy_ids = [device_id for device_id in device_ids if device_id in run.snapshot.accepted_minions]
    exchange = RecordExchange(run.opts)
    errors = exchange.sync_proxies(proxy_ids, _PROXY_TIMEOUT)
    results = {
        device_id: result_of(partial(_forget, RecordFile(run.opts, device_id), patterns, run.dry_run))
        for device_id in device_ids
    }
    outdated_ids = [host for host in proxy_ids if results[host].changes and host not in errors]
    errors |= exchange.sync_proxies([] if run.dry_run else outdated_ids, _PROXY_TIMEOUT)
    for device_id, error in errors.items():
        result = results[device_id]
        if result.changes:
            result.warnings.append(f"Its proxy will learn of this in the next plan or apply. {error}")
        elif result.ok:
            results[device_id] = Result.failure(f"What its proxy has on record is not known. {error}")
    run.report({device_id: {device_id: result} for device_id, result in results.items()})


def _forget(file: RecordFile, patterns: Collection[str], dry_run: bool) -> Result:
    """Drop the entries that match, with those of the pages and items below them."""
    record = DeviceRecord(file, dry_run)
    recorded_addresses = [Address(addresses.SYSTEM, file.device_id, *key) for key in record.entries]
    patterns_below = [
        f"{glob.escape(str(address))}/*"
        for address in recorded_addresses
        if removals.matches(address, patterns)
    ]
    recorder = Recorder(addresses.SYSTEM, file.device_id, dry_run)
    return recorder.run(lambda recorder: removals.forget(recorder, record, [*patterns, *patterns_below]))
