"""Destroys a Terraform step that has left the config, from the files that the bucket has kept of it."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from functools import partial

from saltext_estate.core import hashing
from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import EstateError
from saltext_estate.infralib import layout, secret_values
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.backend import mirror, secret_inputs, step_outputs, tfstate
from saltext_estate.infralib.backend.secret_inputs import SecretInputs, SecretOrigin
from saltext_estate.infralib.clouds.pipelines import Build
from saltext_estate.infralib.engine.step_runner import StepRunner
from saltext_estate.infralib.executors import tool_check
from saltext_estate.infralib.executors.base import JobSecrets, StepJob
from saltext_estate.infralib.render import terraform
from saltext_estate.infralib.sources import git

from .base import Removal, describe_deletion, describe_reference

_MODULE_REPOSITORY = re.compile(r'"git::(https?://[^"?]*?)(?://|\?)')


def advise_destroy(account: Account, step_name: str) -> str:
    """Return the sentence that tells how to destroy a step with ``infralib.destroy``."""
    account_argument = f" account={account.name}" if account.name else ""
    return (
        "To destroy it, put it back into the config, apply that, and use: salt-run infralib.destroy "
        f"{account.opts['id']}{account_argument} steps={step_name} confirm={account.prefix}"
    )


def plan_removal(step_runner: StepRunner, step_name: str) -> Removal | None:
    """Return the removal of a step's resources and outputs, or None if it has neither. It only reads."""
    account = step_runner.account
    prefixed_step = f"{account.prefix}-{step_name}"
    account.redactor.add(*secret_values.expand_secrets(_read_secrets(step_runner, step_name)))
    state = tfstate.read_state(account.cloud, prefixed_step)
    resources = tfstate.list_resources(state)
    if not resources and not step_outputs.read_outputs(account.cloud, prefixed_step):
        return None
    module_names = step_runner.state.get_module_names(step_name)
    reference = describe_reference(account, step_name, module_names, f"{prefixed_step}/terraform.tfstate")
    if not resources:
        delete_outputs = partial(account.cloud.delete, layout.outputs_key(prefixed_step))
        return Removal([describe_deletion(account, step_name, ["outputs"])], delete_outputs, reference)
    return Removal(
        [describe_deletion(account, step_name, [resource.address for resource in resources], resources)],
        partial(_destroy, step_runner, step_name, hashing.sha256_hex(state)),
        _find_obstacle(account, step_name, resources) or reference,
    )


def _read_secrets(step_runner: StepRunner, step_name: str) -> set[str]:
    """Return the secrets that a step was applied with. With no record, assume all sensitive outputs."""
    cloud = step_runner.account.cloud
    output_store = step_runner.output_store
    inputs = secret_inputs.read_record(cloud, step_name) or SecretInputs(
        origins=frozenset(
            SecretOrigin(other_name, output_name)
            for other_name in step_runner.tracker.record.list_steps()
            for output_name, output in output_store.get(other_name).items()
            if output.get("sensitive")
        )
    )
    return inputs.read_values(cloud, output_store)


def _find_obstacle(account: Account, step_name: str, resources: Sequence[tfstate.Resource]) -> str:
    cloud = account.cloud
    prefixed_step = f"{account.prefix}-{step_name}"
    if not cloud.get(f"{layout.step_folder(prefixed_step)}main.tf"):
        return f"The bucket no longer has the files of this step. {advise_destroy(account, step_name)}"
    output_names = step_outputs.read_outputs(cloud, prefixed_step)
    if cloud.name == "aws" and any(name.endswith("__config_alias_arn") for name in output_names):
        return f"Its key may encrypt the bucket. {advise_destroy(account, step_name)}"
    for step in account.definition.config.steps:
        remaining_resources = tfstate.list_resources(
            tfstate.read_state(cloud, f"{account.prefix}-{step.name}")
        )
        remaining_ids = {(resource.type, resource.id) for resource in remaining_resources}
        addresses = [
            resource.address for resource in resources if (resource.type, resource.id) in remaining_ids
        ]
        if addresses:
            return (
                f"Step {step.name} manages {format_names(addresses)} too. "
                f"Take that out of the state of {step_name} first, with state rm."
            )
    return ""


def _build_git_variables(account: Account, main_file: str) -> dict[str, str]:
    """Return git's logins for the config's sources, and ``git_token`` for the step's other repositories."""
    access = account.git_access()
    sources = [source for source in account.definition.config.sources if source.is_git]
    for source in sources:
        account.add_repository_access(access, source)
    for url in set(_MODULE_REPOSITORY.findall(main_file)) - {git.clone_url(source.url) for source in sources}:
        account.add_git_login(access, url, None, None)
    return access.variables()


def _build_job(account: Account, step_name: str) -> StepJob:
    prefixed_step = f"{account.prefix}-{step_name}"
    secrets = JobSecrets(in_state=True, redactor=account.redactor)
    job = StepJob(prefixed_step, is_apps=False, files={}, destroy=True, secrets=secrets)
    if account.runs_in_cloud:  # its destroy pipeline is still there, and reads the files by itself
        return dataclasses.replace(job, build=Build(prefixed_step, False, None, "", "", {}, destroy=True))
    files = mirror.download_step_files(account.cloud, prefixed_step)
    # Whatever the stored file says, the state to destroy is the one that the plan has listed.
    _, backend_settings = account.cloud.backend_config(prefixed_step)
    files["backend.conf"] = terraform.render_backend_config(backend_settings).encode()
    git_variables = _build_git_variables(account, files["main.tf"].decode(errors="replace"))
    logins = account.list_registry_logins()
    return dataclasses.replace(job, files=files, git_variables=git_variables, registry_logins=logins)


def _destroy(step_runner: StepRunner, step_name: str, state_digest: str) -> None:
    account = step_runner.account
    assert step_runner.lease
    if not account.runs_in_cloud:  # a destroy pipeline keeps the tool that it was made with
        tool_check.check_tool(account, [step_name])
    job = _build_job(account, step_name)
    with step_runner.open_session(job) as session:
        try:
            plan = session.plan()
        except EstateError as error:
            raise EstateError(f"{step_name}: {error}\n{advise_destroy(account, step_name)}") from error
        if session.read_state_digest() != state_digest:
            if plan.execution:
                account.cloud.pipelines.abandon(job.prefixed_step, plan.execution)
            raise EstateError(
                f"{step_name}: its state has just changed, so it was not destroyed. Apply again."
            )
        step_runner.lease.ensure_valid()
        if plan.planned_changes:
            session.apply(plan.files)
