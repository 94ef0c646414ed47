"""Readers for what runners keep on the master: journals, history, claims and turns."""

import re
from pathlib import Path

import filelock
import pytest

from saltext_estate.core.config import validation
from saltext_estate.core.plan.changes import Action, Address, Change, describe_change
from saltext_estate.core.plan.result import Result
from saltext_estate.core.runtime import run_history
from saltext_estate.core.waves import claims, journal
from saltext_estate.core.waves.config import Waves
from saltext_estate.core.waves.wave_run import WaveRun

WAVES = [
    {"name": "pilot", "hosts": "web-1"},
    {"name": "web", "hosts": ["web-2", "web-3"], "gate": True},
    {"name": "db", "hosts": "db-1", "gate": "Is the window open?"},
]


class PartlyUpgradedHosts:
    """The hosts as the stored run left them: web-3 failed, and db-1 was not reached."""

    def survey(self, hosts, deadline):
        upgrade = Change(
            Address("deployd", "host"), Action.UPDATE, {"version": describe_change("1.0", "2.0")}
        )
        return {
            host: Result(changes=[upgrade] if host in ("web-3", "db-1") else [], goal=f"{host} at 2.0")
            for host in hosts
        }

    def apply(self, hosts, deadline):
        return {host: Result() for host in hosts}

    def check(self, hosts, deadline, final):
        return {host: Result() for host in hosts}


def read_run_journal(folder: Path):
    """Return the entries, and how a rerun without ``approve`` goes on from them."""
    (journal_folder,) = folder.glob("estate/runs/deployd.rollout/*")
    entries = journal.read_entries(journal.latest_path(journal_folder))
    run_ids = set()

    def record_run_id(kind, line, data):
        run_ids.add(data["run"])

    waves = validation.load_or_raise(Waves, {"waves": WAVES}, "deployd:rollout")
    hosts = waves.assign_hosts([], "deployd:rollout")
    rerun = WaveRun("deployd.rollout", "site/a", folder, waves, hosts, PartlyUpgradedHosts(), record_run_id)
    results = rerun.execute([]).results
    return {
        "entries": entries,
        "resumed_runs": sorted(run_ids),
        "status_after_rerun": {host: result["status"] for host, result in results.items()},
        "changed_earlier": [host for host, result in results.items() if "earlier" in result["comment"]],
    }


def read_run_history(folder: Path):
    """Return each record with its id, newest first."""
    return [
        [path.stem, run_history.read_record(path)]
        for path in run_history.record_paths({"cachedir": str(folder)})
    ]


def read_host_claim(folder: Path):
    return _read_claim(folder / "estate/claims")


def read_stage_turn(folder: Path):
    return _read_claim(folder / "estate/turns")


def _read_claim(claims_folder: Path):
    """Return what another run is refused while the claim's process lives, and what remains after it."""
    (path,) = claims_folder.glob("*.json")
    names = ["web-1", "web-2", "web-3", "the journal of deployd.rollout for master"]
    with (
        filelock.FileLock(path.with_suffix(".lock")),
        pytest.raises(claims.AlreadyClaimedError) as refusal,
        claims.claim(claims_folder, names, "another run"),
    ):
        pass
    holder, refused_names = re.match(r"(.+) holds (.+?)\. Nothing", str(refusal.value)).groups()
    with claims.claim(claims_folder, names, "another run"):
        return {"holder": holder, "names": refused_names.split(", "), "outlives_its_process": path.exists()}
