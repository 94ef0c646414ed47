"""Implements the commands that only read: ``validate``, ``render``, ``status``, ``outputs``, ``pending``."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from saltext_estate.core import redaction
from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.config.file_sources import SALT_PREFIX, FileSources
from saltext_estate.core.errors import InputError
from saltext_estate.infralib import secret_values
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.backend import lock, pending_plans, secret_inputs
from saltext_estate.infralib.backend.secret_inputs import SecretInputs, SecretOrigin
from saltext_estate.infralib.backend.step_outputs import OutputStore
from saltext_estate.infralib.config import definitions, templates
from saltext_estate.infralib.config.schema import Module, Step
from saltext_estate.infralib.engine.plan_apply import Engine
from saltext_estate.infralib.templating import tags

_DECISIONS_IN_STATUS = 10


def validate(account: Account, path: str | None) -> dict[str, Any]:
    """Return the errors and warnings about the account's config, or about a file, which needs no pillar."""
    diagnostics = Diagnostics()
    definition = None
    try:
        if path and not path.startswith(("/", SALT_PREFIX)):
            raise InputError("config: need an absolute path on the minion, or a salt:// address.")
        if path:
            file_sources = FileSources(account.functions, account.saltenv)
            definition = definitions.load_from_file(
                file_sources, path, None, diagnostics, account.resolve_sdb
            )
        elif account.is_config_in_bucket:
            where = f"pillar {account.account_pillar.path}"
            diagnostics.warn(where, "the config is in the bucket, so it was not checked.")
        else:
            definition = account.load_definition(diagnostics)
    except InputError as error:
        account.log_masked_failure(error)
        diagnostics.errors += str(error).splitlines()
    return {
        "result": not diagnostics.errors,
        "prefix": definition and definition.prefix,
        "steps": [step.name for step in definition.config.steps] if definition else [],
        "errors": diagnostics.errors,
        "warnings": diagnostics.warnings,
    }


def render(account: Account, step_names: Collection[str]) -> dict[str, Any]:
    """Return each step's files as ``run`` would write them, masked, and its tags that have no value yet."""
    release_pass = Engine(account, dry_run=True).get_pass(0)
    steps = {}
    for step in account.definition.select_steps(step_names):
        prepared = release_pass.prepare_step(step)
        files, unresolved_tags = release_pass.render_preview(prepared)
        texts = {
            path: f"({len(data)} bytes)" if b"\0" in data else data.decode(errors="replace")
            for path, data in release_pass.mask_files(prepared, files).items()
        }
        steps[step.name] = {"files": texts, "unresolved": sorted(unresolved_tags)}
    return {"steps": steps}


def _get_newest_version(engine: Engine, step: Step, module: Module) -> str | None:
    """Return the version that ``update`` would end at, or None if that release no longer has the module."""
    try:
        return engine.catalog.get_module_release(step, module, engine.catalog.pass_count - 1).version
    except InputError as error:
        engine.account.log_masked_failure(error)
        return None


def get_status(account: Account) -> dict[str, Any]:
    """Return each module's versions, the waiting plans, the holder of the lock and the last decisions."""
    engine = Engine(account, dry_run=True)
    cloud = account.cloud
    waiting_plans = pending_plans.list_awaiting_approval(cloud)
    steps = {}
    for step in account.definition.config.steps:
        applied_versions = engine.state.get_applied_versions(step.name)
        steps[step.name] = {
            "applied_at": engine.state.get_applied_at(step.name),
            "modules": {
                module.name: {
                    "applied": applied_versions.get(module.name),
                    "tried": engine.state.get_module(step.name, module.name).get("version"),
                    "newest": _get_newest_version(engine, step, module),
                }
                for module in step.modules
            },
            "pending": [plan_id for plan_id, plan in waiting_plans.items() if plan.step == step.name],
        }
    return {
        "prefix": account.prefix,
        "bucket": cloud.bucket,
        "pipeline_type": "cloud" if account.runs_in_cloud else "local",
        "running": lock.get_holder(cloud),
        "steps": steps,
        "decisions": pending_plans.list_decisions(cloud, _DECISIONS_IN_STATUS),
    }


def _read_input_secrets(account: Account, output_store: OutputStore, step: Step) -> set[str]:
    """Return the secrets that a step may have read. A pipeline or the agent marks no output that has one."""
    definition = account.definition
    recorded_inputs = secret_inputs.read_record(account.cloud, step.name)
    if recorded_inputs:
        return recorded_inputs.read_values(account.cloud, output_store)
    # With no record, assume every sensitive output of another step, and every parameter that a tag names.
    origins = {
        SecretOrigin(other_step.name, name)
        for other_step in definition.config.steps
        for name, output in output_store.get(other_step.name).items()
        if output.get("sensitive") and other_step.name != step.name
    }
    for _, _, text in templates.build_template(definition.config, step, definition.files).iter_texts():
        references = [reference for tag in tags.find_tags(text) for reference in tag.alternatives]
        origins |= {
            SecretOrigin("", reference.parts[0])
            for reference in references
            if reference.kind == "output-custom"
        }
    return SecretInputs(origins=frozenset(origins)).read_values(account.cloud, output_store)


def get_outputs(account: Account, step_names: Collection[str], reveal: bool) -> dict[str, Any]:
    """Return each step's stored outputs as ``MODULE.KEY``, with the secret ones masked unless revealed."""
    output_store = OutputStore(account.cloud, account.prefix)
    steps: dict[str, dict[str, Any]] = {}
    for step in account.definition.select_steps(step_names):
        outputs = output_store.get(step.name)
        if outputs and not reveal:
            outputs = secret_values.mark_sensitive_outputs(
                outputs, _read_input_secrets(account, output_store, step), {}
            )
        steps[step.name] = {}
        for name, output in outputs.items():
            value = output.get("value")
            if not reveal:
                key = name.split("__", 1)[-1]
                value = redaction.MASK if output.get("sensitive") else account.redactor.mask_data(value, key)
            steps[step.name][name.replace("__", ".", 1)] = value
    return {"steps": steps}


def list_pending(account: Account) -> dict[str, Any]:
    """Return the plans that wait for approval, by id."""
    plans = pending_plans.list_awaiting_approval(account.cloud)
    return {"pending": {plan_id: plan.describe() for plan_id, plan in plans.items()}}
