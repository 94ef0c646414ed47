"""
Applies an Infralib config to an AWS account or a Google Cloud project, as the Infralib Agent does.

These functions render pillar anew on every call. ``account`` selects one of ``infralib:accounts``. ``steps``
is a list, or names separated by commas. ``progress`` is an event tag under which to report on each step.

A function that changes something returns ``status``, ``summary``, the changes to the ``backend``, and
``steps``. Each step has its ``status`` and ``changes``, or its ``approval`` id and what is ``planned``.
The job fails unless ``status`` is ``ok`` or ``changes``.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import saltext_estate

with saltext_estate.ImportGuard(__file__, extra="infralib") as _imports:
    saltext_estate.require_packages("boto3", "googleapiclient", "hcl2", "kubernetes")
    from saltext_estate.core.config import validation as _validation
    from saltext_estate.core.errors import as_salt_error
    from saltext_estate.core.output.results import EXIT_CODES
    from saltext_estate.core.runtime import pillar_loader
    from saltext_estate.core.runtime.sealing import SealedReceiver
    from saltext_estate.infralib import pillar, salt_calls
    from saltext_estate.infralib.account import Account
    from saltext_estate.infralib.commands import (
        admin_commands,
        custom_parameters,
        lifecycle_commands,
        read_commands,
        update_schedule,
    )
    from saltext_estate.infralib.engine import plan_apply

__context__: dict[str, Any]
__grains__: dict[str, Any]
__opts__: dict[str, Any]
__pillar__: Any
__salt__: Any


def __virtual__() -> str | tuple[bool, str]:
    return _imports.virtual()


def _render_pillar() -> pillar_loader.Pillar:
    return pillar_loader.render_pillar(__opts__, __grains__, __opts__["id"])


def _open_account(pillar_data: pillar_loader.Pillar, name: str | None) -> Account:
    return Account(pillar_data, name, __opts__, __salt__.value(), __opts__.get("saltenv") or "base")


def _parse_flag(name: str, value: Any) -> bool:
    with as_salt_error():
        return _validation.parse_argument(name, _validation.parse_flag, value)


def _run_command(
    account_name: str | None, command: Callable[[Account], dict[str, Any]], reveal: bool = False
) -> dict[str, Any]:
    """Run a command on the selected account, mask its return, and fail the job unless it succeeded."""
    with as_salt_error():
        if account_name is not None:
            account_name = _validation.parse_argument("account", _validation.parse_text, account_name)
        account = _open_account(_render_pillar(), account_name)
        result = salt_calls.run_masked(account, lambda: command(account), reveal)
    if result.get("status") in ("failed", "pending"):
        __context__["retcode"] = EXIT_CODES[result["status"]]
    return result


def _is_dry_run(test: Any) -> bool:
    return _validation.parse_argument("test", _validation.parse_flag, test) or bool(__opts__.get("test"))


def _make_engine(account: Account, test: Any, progress: str | None) -> plan_apply.Engine:
    return plan_apply.Engine(account, _is_dry_run(test), salt_calls.make_progress_callback(account, progress))


def accounts() -> dict[str, Any]:
    """
    Return the names of the ``accounts`` in pillar. A pillar without that key gives one name, ``None``.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.accounts
    """
    with as_salt_error():
        return {"accounts": pillar.list_accounts(_render_pillar())}


def validate(config: str | None = None, account: str | None = None) -> dict[str, Any]:
    """
    Check the config without git or the cloud, and return all its ``errors`` and ``warnings``.

    ``config`` names a file to check instead of the config that pillar gives.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.validate
        salt infra infralib.validate config=salt://infralib/config.yaml
    """
    return _run_command(account, lambda selected: read_commands.validate(selected, config))


def render(steps: str | list[str] | None = None, account: str | None = None) -> dict[str, Any]:
    """
    Return the ``files`` of each step as ``run`` would write them, with secrets masked.

    A tag that has no value yet stays as it is, and is listed as ``unresolved``.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.render steps=net
    """
    return _run_command(
        account, lambda selected: read_commands.render(selected, salt_calls.parse_step_names(steps))
    )


def plan(
    steps: str | list[str] | None = None, account: str | None = None, progress: str | None = None
) -> dict[str, Any]:
    """
    Return what ``run`` would change, without writing anything to the cloud.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.plan
    """
    return run(steps, account, True, progress)


def run(
    steps: str | list[str] | None = None,
    account: str | None = None,
    test: bool = False,
    progress: str | None = None,
) -> dict[str, Any]:
    """
    Ensure the backend, and plan and apply each step once. Modules keep their releases.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.run
    """
    return _run_command(
        account,
        lambda selected: _make_engine(selected, test, progress).converge(
            "run", salt_calls.parse_step_names(steps)
        ),
    )


def update(
    steps: str | list[str] | None = None,
    account: str | None = None,
    test: bool = False,
    progress: str | None = None,
) -> dict[str, Any]:
    """
    Move modules to newer releases, one release at a time. If there are none, nothing is started or written.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.update test=True
    """
    return _run_command(
        account,
        lambda selected: _make_engine(selected, test, progress).converge(
            "update", salt_calls.parse_step_names(steps)
        ),
    )


def update_if_due(cron: str, account: str | None = None) -> dict[str, Any] | None:
    """
    Do an ``update`` if the expression ``cron``, in UTC, names the present time.

    The scheduler calls this every hour for a config's ``update_cron``, since it knows only local time.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.update_if_due '0 4 * * 1'
    """
    with as_salt_error():
        is_due = update_schedule.is_due(cron)
    return update(account=account) if is_due else None


def status(account: str | None = None) -> dict[str, Any]:
    """
    Return each module's ``applied`` and ``newest`` version, waiting plans, any live run, and decisions.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.status
    """
    return _run_command(account, read_commands.get_status)


def outputs(
    steps: str | list[str] | None = None, account: str | None = None, reveal: bool = False
) -> dict[str, Any]:
    """
    Return the outputs by step, as ``MODULE.KEY``. Sensitive ones are masked.

    ``reveal=True`` returns them unmasked, which also puts them in the job cache.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.outputs steps=net
    """
    reveal = _parse_flag("reveal", reveal)
    return _run_command(
        account,
        lambda selected: read_commands.get_outputs(selected, salt_calls.parse_step_names(steps), reveal),
        reveal,
    )


def pending(account: str | None = None) -> dict[str, Any]:
    """
    Return the plans that wait for approval, by id, each with its ``summary``, ``reason`` and ``changes``.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.pending
    """
    return _run_command(account, read_commands.list_pending)


def approve(
    approval: str,
    by: str | None = None,
    account: str | None = None,
    test: bool = False,
    progress: str | None = None,
    **job: Any,
) -> dict[str, Any]:
    """
    Apply the saved plan with this id, unless the config or the state has changed since.

    The approval is recorded in the bucket, with the Salt user and the name in ``by``.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.approve net-3fa9c1d2e0
    """
    return _run_command(
        account,
        lambda selected: _make_engine(selected, test, progress).approve(
            str(approval), salt_calls.identify_caller(by, job)
        ),
    )


def reject(
    approval: str, by: str | None = None, account: str | None = None, test: bool = False, **job: Any
) -> dict[str, Any]:
    """
    Drop the saved plan with this id, and record who rejected it. The next run plans again.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.reject net-3fa9c1d2e0
    """
    return _run_command(
        account,
        lambda selected: admin_commands.reject_plan(
            selected, str(approval), salt_calls.identify_caller(by, job), _is_dry_run(test)
        ),
    )


def pull(folder: str, force: bool = False, account: str | None = None, test: bool = False) -> dict[str, Any]:
    """
    Write the bucket's config and its files into a ``folder`` on the minion. ``force`` overwrites.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.pull /root/infralib
    """
    return _run_command(
        account, lambda selected: admin_commands.pull_config(selected, folder, force, _is_dry_run(test))
    )


def destroy(
    confirm: str | None = None,
    steps: str | list[str] | None = None,
    account: str | None = None,
    test: bool = False,
    progress: str | None = None,
) -> dict[str, Any]:
    """
    Destroy the steps' resources, the last step first, without approval. ``confirm`` must be the prefix.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.destroy test=True
        salt infra infralib.destroy confirm=dev
    """
    confirm = None if confirm is None else str(confirm)
    return _run_command(
        account,
        lambda selected: _make_engine(selected, test, progress).destroy(
            confirm, salt_calls.parse_step_names(steps)
        ),
    )


def unlock(step: str, account: str | None = None, test: bool = False) -> dict[str, Any]:
    """
    Remove the lock that a killed Terraform has left on a step's state. Make sure that none is running.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.unlock net
    """
    return _run_command(
        account, lambda selected: admin_commands.unlock_state(selected, str(step), _is_dry_run(test))
    )


def settings() -> dict[str, Any]:
    """
    Return each account's name and update ``schedule``, for the SLS files. The result holds no secret.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.settings
    """
    pillar_data = __pillar__.value()
    return update_schedule.get_formula_settings(pillar_data, lambda name: _open_account(pillar_data, name))


def bootstrap(account: str | None = None, test: bool = False) -> dict[str, Any]:
    """
    Ensure the shared resources and the stored config.

    With pillar ``agent_jobs``, also ensure the cloud jobs that run the agent itself.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.bootstrap
    """
    return _run_command(account, lambda selected: lifecycle_commands.bootstrap(selected, _is_dry_run(test)))


def service_account(
    account: str | None = None,
    test: bool = False,
    trust_role: str | None = None,
    rotate_credentials: bool = False,
    remove_user: bool = False,
) -> dict[str, Any]:
    """
    Ensure the CI/CD identity, with its key in SSM or Secret Manager. The key is never returned.

    With ``trust_role``, that ARN or Google principal may act as the identity, and no key is made.
    ``remove_user`` then deletes its keys. ``rotate_credentials`` replaces all keys, or whom it trusts.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.service_account
        salt infra infralib.service_account trust_role=arn:aws:iam::123456789012:role/ci remove_user=True
    """
    with as_salt_error():
        options = lifecycle_commands.parse_identity_options(trust_role, rotate_credentials, remove_user)
    return _run_command(
        account,
        lambda selected: lifecycle_commands.ensure_service_account(selected, options, _is_dry_run(test)),
    )


def public_key(account: str | None = None) -> dict[str, Any]:
    """
    Return a new ``public_key``, with which the runner ``infralib.add_custom`` seals one value.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.public_key
    """
    return _run_command(
        account, lambda _: {"public_key": SealedReceiver(__opts__["cachedir"]).new_public_key()}
    )


def add_custom(
    name: str,
    source: str | None = None,
    overwrite: bool = False,
    account: str | None = None,
    test: bool = False,
    sealed: str | None = None,
) -> dict[str, Any]:
    """
    Store a secure parameter for ``{{ .output-custom.NAME }}``. Replacing a value needs ``overwrite=True``.

    ``source`` is an ``sdb://`` address, or a file on the minion. The runner passes ``sealed`` instead.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.add_custom slack-token sdb://vault/slack/token
    """
    overwrite = _parse_flag("overwrite", overwrite)
    return _run_command(
        account,
        lambda selected: custom_parameters.add(
            selected,
            name,
            custom_parameters.read_value(selected, source, sealed),
            overwrite,
            _is_dry_run(test),
        ),
    )


def get_custom(name: str, reveal: bool = False, account: str | None = None) -> dict[str, Any]:
    """
    Return a parameter's masked ``value``. ``reveal=True`` unmasks it, which also puts it in the job cache.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.get_custom slack-token
    """
    reveal = _parse_flag("reveal", reveal)
    return _run_command(account, lambda selected: custom_parameters.get(selected, name, reveal), reveal)


def list_custom(account: str | None = None) -> dict[str, Any]:
    """
    Return the names of the ``parameters`` that this pack or the agent has stored.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.list_custom
    """
    return _run_command(account, custom_parameters.list_all)


def delete_custom(name: str, account: str | None = None, test: bool = False) -> dict[str, Any]:
    """
    Delete one of the parameters that ``list_custom`` returns.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.delete_custom slack-token
    """
    return _run_command(account, lambda selected: custom_parameters.delete(selected, name, _is_dry_run(test)))


def delete(
    confirm: str | None = None,
    delete_bucket: bool = False,
    delete_service_account: bool = False,
    force: bool = False,
    account: str | None = None,
    test: bool = False,
) -> dict[str, Any]:
    """
    Delete the pipelines, roles and logs, and report every error. ``confirm`` must be the prefix.

    This is refused while Terraform's state holds resources, unless ``force=True``.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.delete test=True
        salt infra infralib.delete confirm=dev delete_bucket=True
    """
    delete_bucket = _parse_flag("delete_bucket", delete_bucket)
    delete_service_account = _parse_flag("delete_service_account", delete_service_account)
    force = _parse_flag("force", force)
    confirm = None if confirm is None else str(confirm)
    return _run_command(
        account,
        lambda selected: lifecycle_commands.delete(
            selected, confirm, delete_bucket, delete_service_account, force, _is_dry_run(test)
        ),
    )
