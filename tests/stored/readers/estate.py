"""Readers for the saved plan, the key of its digests, and the record of a deployd host."""

import base64
from pathlib import Path

import salt.config

from estate_lab.site import write_yaml
from saltext_estate.core.errors import InputError
from saltext_estate.deployd import grant
from saltext_estate.deployd.host import Host
from saltext_estate.deployd.record import Record
from saltext_estate.estate import saved
from saltext_estate.estate.census import Census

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
        saved.check(plan, snapshot)
    except InputError:
        return False
    return True


def read_saved_plan(folder: Path):
    opts = master_opts(folder)
    plan = saved.read(folder / "plan.json")
    snapshot = Census(opts)
    meaning = {
        "stages": plan.stages,
        "digests": plan.basis,
        "digests_of_the_same_pillar_and_files": saved.basis(snapshot),
        "accepted": is_accepted(plan, snapshot),
    }
    device_pillar = folder / "pillar/con-1.sls"
    device_pillar.write_text(device_pillar.read_text().replace("made-up-password", "another-password"))
    return {**meaning, "accepted_after_a_password_change": is_accepted(plan, Census(opts))}


def read_plan_key(folder: Path):
    return {"key": saved._key(str(folder / "cache")).hex()}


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
    agent = host.wanted.model_copy(update=paths)
    record = Record(agent)
    checkpoint = record.get("checkpoint")
    files = {path: stored and decode_file(stored) for path, stored in checkpoint["files"].items()}
    return {
        "grant_is_new": {text: grant.is_new(agent, text) for text in GRANTS},
        "baseline": record.baseline(),
        "checkpoint": {**checkpoint, "files": files},
        "goal_of_the_same_pillar": host.goal,
    }
