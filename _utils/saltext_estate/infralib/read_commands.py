"""The commands that only look: ``validate``, ``render``, ``status``, ``outputs`` and ``pending``."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from saltext_estate.core import redaction
from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.config.file_sources import SALT_PREFIX, FileSources
from saltext_estate.core.errors import InputError
from saltext_estate.core.plan import diff
from saltext_estate.infralib.config.schema import Module, Step
from saltext_estate.infralib.engine.plan_apply import Engine
from saltext_estate.infralib.executors.base import Origin
from saltext_estate.infralib.render.tag_lookup import Store

from . import secret_values
from .account import Account
from .backend import lock, pending_plans, secret_inputs
from .config import definitions, templates
from .templating import tags

_DECISIONS = 10


def validate(account: Account, path: str | None) -> dict[str, Any]:
    """A file that is named is checked by itself, so its minion needs no pillar."""
    findings, found = Diagnostics(), None
    try:
        if path and not path.startswith(("/", SALT_PREFIX)):
            raise InputError("config: need an absolute path on the minion, or a salt:// address.")
        if path:
            found = definitions.load_from_file(
                FileSources(account.functions, account.saltenv), path, None, findings, account.resolve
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


def _typed_secrets(draft: templates.Draft) -> list[str]:
    """Return the texts that are typed into inputs with secret names."""
    return [
        value
        for path, value in diff.iter_leaves([*draft.inputs.values(), draft.provider.inputs])
        if isinstance(value, str)
        and redaction.is_secret_name(path.rpartition(".")[2])
        and not ("{{" in value or value.startswith("module.") or value in ("true", "false"))
    ]


def render(account: Account, names: Collection[str]) -> dict[str, Any]:
    engine, found = Engine(account, dry_run=True), {}
    for step in account.definition.chosen(names):
        staged = engine.at(0).stage(step)
        files, unresolved = engine.at(0).shown(staged)
        texts = {
            path: f"({len(data)} bytes)" if b"\0" in data else data.decode(errors="replace")
            for path, data in files.items()
        }
        texts = redaction.Redactor(secret_values.parts(_typed_secrets(staged.draft))).mask_known_secrets(
            texts
        )
        found[step.name] = {"files": texts, "unresolved": sorted(unresolved)}
    return {"steps": found}


def _newest(engine: Engine, step: Step, module: Module) -> str | None:
    """Nothing, if the last release no longer has the module."""
    try:
        return engine.catalog.pick(step, module, engine.catalog.passes - 1).version
    except InputError:
        return None


def status(account: Account) -> dict[str, Any]:
    engine, waiting, steps = Engine(account, dry_run=True), pending_plans.waiting(account.cloud), {}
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
        "decisions": pending_plans.decisions(cloud, _DECISIONS),
    }


def _input_secrets(account: Account, store: Store, step: Step) -> set[str]:
    """Return the secrets that a step may have read. A pipeline or the agent stores no marks."""
    definition = account.definition
    applied = secret_inputs.read(account.cloud, step.name)
    if applied:
        return applied.secrets(account.cloud, store)
    origins = {
        Origin(other.name, name)
        for other in definition.config.steps
        for name, output in store.get(other.name).items()
        if output.get("sensitive") and other.name != step.name
    }
    for _, _, text in templates.of(definition.config, step, definition.files).texts():
        references = [reference for tag in tags.within(text) for reference in tag.alternatives]
        origins |= {Origin("", ref.parts[0]) for ref in references if ref.kind == "output-custom"}
    return secret_inputs.SecretInputs(origins=frozenset(origins)).secrets(account.cloud, store)


def outputs(account: Account, names: Collection[str], reveal: bool) -> dict[str, Any]:
    store = Store(account.cloud, account.prefix)
    found: dict[str, dict[str, Any]] = {}
    for step in account.definition.chosen(names):
        stored = store.get(step.name)
        if stored and not reveal:
            stored = secret_values.marked(stored, _input_secrets(account, store, step), {})
        found[step.name] = {}
        for name, output in stored.items():
            value = output.get("value")
            if not reveal:
                key = name.split("__", 1)[-1]
                value = redaction.MASK if output.get("sensitive") else account.redactor.mask_data(value, key)
            found[step.name][name.replace("__", ".", 1)] = value
    return {"steps": found}


def waiting(account: Account) -> dict[str, Any]:
    return {"pending": {name: one.shown() for name, one in pending_plans.waiting(account.cloud).items()}}
