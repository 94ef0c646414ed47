"""Readers for the saved plan, the key of its digests, and the record of a deployd host."""

import base64
from pathlib import Path

import salt.config

from estate_lab.site import write_yaml
from saltext_estate.core.errors import InputError
from saltext_estate.deployd.agent import bootstrap_grant
from saltext_estate.deployd.host import Host
from saltext_estate.deployd.record import HostRecord
from saltext_estate.estate.pillar_snapshot import PillarSnapshot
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


def master_opts(folder):
    """Return the options of a master that has the sample's pillar, files and cache."""
    options = {
        "root_dir": str(folder / "root"),
        "pillar_roots": {"base": [str(folder / "pillar")]},
        "file_roots": {saltenv: [str(folder / "file_roots" / saltenv)] for saltenv in ("base", "prod")},
    }
    write_yaml(folder / "master", options)
    opts = salt.config.master_config(str(folder / "master"))
    Path(opts["pki_dir"], "minions").mkdir(parents=True)
    return {**opts, "id": "master", "cachedir": str(folder / "cache")}


def is_accepted(plan, snapshot):
    try:
        plan_file.require_current(plan, snapshot)
    except InputError:
        return False
    return True


def read_saved_plan(folder: Path):
    opts = master_opts(folder)
    plan = plan_file.read(folder / "plan.json")
    snapshot = PillarSnapshot(opts)
    meaning = {
        "stages": plan.stages,
        "digests": plan.input_digests,
        "digests_of_the_same_pillar_and_files": plan_file.digest_inputs(snapshot),
        "accepted": is_accepted(plan, snapshot),
    }
    device_pillar = folder / "pillar/con-1.sls"
    device_pillar.write_text(device_pillar.read_text().replace("made-up-password", "another-password"))
    return {**meaning, "accepted_after_a_password_change": is_accepted(plan, PillarSnapshot(opts))}


def read_plan_key(folder: Path):
    return {"key": plan_file.load_or_create_key(str(folder / "cache")).hex()}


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
