"""Readers for the saved plan, the key of its digests, and the record of a deployd host."""

import base64
from pathlib import Path

from saltext_estate.core.plan import fingerprints
from saltext_estate.deployd.agent import bootstrap_grant
from saltext_estate.deployd.host import Host
from saltext_estate.deployd.record import HostRecord
from saltext_estate.estate.plan import plan_file

# The pillar of the host whose record is stored.
DEPLOYD_SETTINGS = {
    "version": "0.1.5",
    "env_id": "env-qa-02",
    "site": "cbs",
    "base_url": "https://registry.example.invalid/api/v4/p",
    "transport": "proxy",
    "interval": 90,
    "config": {"log": {"level": "debug"}},
    "timeouts": {"tick": 30},
}
GRANTS = ("grant.first.made-up", "grant.second.made-up", "grant.third.made-up")


def read_saved_plan(folder: Path):
    plan = plan_file.read(folder / "plan.json", key=b"")
    stored_keys = (
        "result",
        "system",
        "stage",
        "host",
        "status",
        "comment",
        "changes",
        "destructive",
        "approvals",
        "notes",
    )
    rows = {name: {key: row[key] for key in stored_keys} for name, row in plan.report.results.items()}
    return {
        "stages": plan.stages,
        "made": plan.made,
        "by": plan.by,
        "summary": plan.report.summary,
        "results": rows,
        "authenticated": bool(plan.id),
    }


def read_plan_key(folder: Path):
    return {"key": fingerprints.load_or_create_key(folder / "cache").hex()}


def decode_file(stored):
    text = base64.b64decode(stored["content"]).decode()
    return {"text": text, "mode": f"{stored['mode']:04o}", "owner": stored["owner"]}


def read_deployd_record(folder: Path):
    host = Host({"deployd": DEPLOYD_SETTINGS}, "env-qa-02", folder, {})
    paths = {
        "state_dir": str(folder),
        "grant_file": str(folder / "grant"),
        "token_file": str(folder / "token"),
    }
    agent = host.declared_config.model_copy(update=paths)
    record = HostRecord(agent)
    checkpoint = record.get("checkpoint")
    files = {path: stored and decode_file(stored) for path, stored in checkpoint["files"].items()}
    return {
        "grant_is_new": {text: bootstrap_grant.is_new(agent, text) for text in GRANTS},
        "baseline": record.baseline(),
        "checkpoint": {**checkpoint, "files": files},
        "goal_of_the_same_pillar": host.goal,
    }
