"""The commands that only look: ``validate``, ``render``, ``status``, ``outputs`` and ``pending``."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ..core import secrets
from ..core.errors import InputError
from ..core.findings import Findings
from ..core.sources import SALT, Sources
from . import definition, lock, pending
from .account import Account
from .engine import Engine
from .lookup import Store
from .schema import Module, Step

_DECISIONS = 10


def validate(account: Account, path: str | None) -> dict[str, Any]:
    """A file that is named is checked by itself, so its minion needs no pillar."""
    findings, found = Findings(), None
    try:
        if path and not path.startswith(("/", SALT)):
            raise InputError("config: need an absolute path on the minion, or a salt:// address.")
        if path:
            found = definition.from_file(
                Sources(account.functions, account.saltenv), path, None, findings, account.resolve
            )
        elif account.is_from_bucket:
            findings.warn(
                f"pillar {account.entry.key}", "the config is in the bucket, so it was not checked."
            )
        else:
            found = account.read(findings)
    except InputError as err:
        findings.errors += str(err).splitlines()
    return {
        "result": not findings.errors,
        "prefix": found and found.prefix,
        "steps": [step.name for step in found.config.steps] if found else [],
        "errors": findings.errors,
        "warnings": findings.warnings,
    }


def render(account: Account, names: Collection[str]) -> dict[str, Any]:
    engine, found = Engine(account, dry=True), {}
    for step in account.definition.chosen(names):
        files, unresolved = engine.at(0).shown(engine.at(0).stage(step))
        texts = {
            path: f"({len(data)} bytes)" if b"\0" in data else data.decode(errors="replace")
            for path, data in files.items()
        }
        found[step.name] = {"files": texts, "unresolved": sorted(unresolved)}
    return {"steps": found}


def _newest(engine: Engine, step: Step, module: Module) -> str | None:
    """Nothing, if the last release no longer has the module."""
    try:
        return engine.catalog.pick(step, module, engine.catalog.passes - 1).version
    except InputError:
        return None


def status(account: Account) -> dict[str, Any]:
    engine, waiting, steps = Engine(account, dry=True), pending.waiting(account.cloud), {}
    for step in account.definition.chosen(()):
        applied = engine.state.applied(step.name)
        steps[step.name] = {
            "applied_at": engine.state.applied_at(step.name),
            "modules": {
                name: {
                    "applied": applied.get(name),
                    "tried": engine.state.module(step.name, name).get("version"),
                    "newest": _newest(engine, step, module),
                }
                for name, module in ((one.name, one) for one in step.modules)
            },
            "pending": [name for name, one in waiting.items() if one.step == step.name],
        }
    cloud = account.cloud
    return {
        "prefix": account.prefix,
        "bucket": cloud.bucket,
        "pipeline_type": "cloud" if account.is_in_cloud else "local",
        "running": lock.holder(cloud),
        "steps": steps,
        "decisions": pending.decisions(cloud, _DECISIONS),
    }


def outputs(account: Account, names: Collection[str], reveal: bool) -> dict[str, Any]:
    store, found = Store(account.cloud, account.prefix), {}
    for step in account.definition.chosen(names):
        found[step.name] = {
            name.replace("__", ".", 1): secrets.MASK
            if one.get("sensitive") and not reveal
            else one.get("value")
            for name, one in store.get(step.name).items()
        }
    return {"steps": found}


def waiting(account: Account) -> dict[str, Any]:
    return {"pending": {name: one.shown() for name, one in pending.waiting(account.cloud).items()}}
