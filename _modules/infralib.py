"""
Applies an Infralib config to an AWS account or a Google Cloud project, as the Infralib Agent does.

These functions render pillar afresh. ``account`` picks one of ``infralib:accounts``. ``steps`` is a list, or
names with commas. Those that change something return ``status``, ``summary``, the changes to the ``backend``,
and for each of the ``steps`` its ``status`` and ``changes``, or the ``approval`` id and what is ``planned``.
They fail unless ``status`` is ``ok`` or ``changes``. ``progress`` is the tag for an event about each step.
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
    from saltext_estate.infralib import admin_commands, lifecycle_commands, pillar, read_commands, salt_calls
    from saltext_estate.infralib.account import Account
    from saltext_estate.infralib.engine import plan_apply

__context__: dict[str, Any]
__grains__: dict[str, Any]
__opts__: dict[str, Any]
__pillar__: Any
__salt__: Any


def __virtual__() -> str | tuple[bool, str]:
    return _imports.virtual()


def _pillar() -> pillar_loader.Pillar:
    return pillar_loader.render_pillar(__opts__, __grains__, __opts__["id"])


def _do(name: str | None, work: Callable[[Account], dict[str, Any]], reveal: bool = False) -> dict[str, Any]:
    with as_salt_error():
        name = None if name is None else _validation.parse_argument("account", _validation.parse_text, name)
        saltenv = __opts__.get("saltenv") or "base"
        account = Account(_pillar(), name, __opts__, __salt__.value(), saltenv)
        answer = salt_calls.answered(account, lambda: work(account), reveal)
    if answer.get("status") in ("failed", "pending"):
        __context__["retcode"] = EXIT_CODES[answer["status"]]
    return answer


def _is_dry(test: Any) -> bool:
    return _validation.parse_argument("test", _validation.parse_flag, test) or bool(__opts__.get("test"))


def _engine(account: Account, test: Any, progress: str | None) -> plan_apply.Engine:
    return plan_apply.Engine(account, _is_dry(test), salt_calls.telling(account, progress))


def accounts() -> dict[str, Any]:
    """
    Return the names of the ``accounts`` in pillar. Where there is only one, it has none.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.accounts
    """
    with as_salt_error():
        return {"accounts": pillar.list_accounts(_pillar())}


def validate(config: str | None = None, account: str | None = None) -> dict[str, Any]:
    """
    Return every one of the ``errors`` and ``warnings`` that can be found without git or the cloud.

    ``config`` names a file to check instead of the pillar's.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.validate
        salt infra infralib.validate config=salt://infralib/config.yaml
    """
    return _do(account, lambda one: read_commands.validate(one, config))


def render(steps: str | list[str] | None = None, account: str | None = None) -> dict[str, Any]:
    """
    Return the ``files`` of each step as ``run`` would write them, with secrets masked.

    A tag that has no value yet stays as it is, and is listed as ``unresolved``.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.render steps=net
    """
    return _do(account, lambda one: read_commands.render(one, salt_calls.names(steps)))


def plan(
    steps: str | list[str] | None = None, account: str | None = None, progress: str | None = None
) -> dict[str, Any]:
    """
    Do a dry ``run``, which writes nothing to the cloud.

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
    return _do(account, lambda one: _engine(one, test, progress).converge("run", salt_calls.names(steps)))


def update(
    steps: str | list[str] | None = None,
    account: str | None = None,
    test: bool = False,
    progress: str | None = None,
) -> dict[str, Any]:
    """
    Move modules to newer releases, one release at a time. With none newer, nothing is started or written.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.update test=True
    """
    return _do(account, lambda one: _engine(one, test, progress).converge("update", salt_calls.names(steps)))


def status(account: str | None = None) -> dict[str, Any]:
    """
    Return each module's ``applied`` and ``newest`` version, pending plans, any live run, and decisions.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.status
    """
    return _do(account, read_commands.status)


def outputs(
    steps: str | list[str] | None = None, account: str | None = None, reveal: bool = False
) -> dict[str, Any]:
    """
    Return the outputs by step, as ``MODULE.KEY``. ``reveal`` puts the sensitive ones in the job cache too.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.outputs steps=net
    """
    with as_salt_error():
        shown = _validation.parse_argument("reveal", _validation.parse_flag, reveal)
    return _do(account, lambda one: read_commands.outputs(one, salt_calls.names(steps), shown), shown)


def pending(account: str | None = None) -> dict[str, Any]:
    """
    Return the plans that wait for a person, by id, each with its ``summary``, ``reason`` and ``changes``.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.pending
    """
    return _do(account, read_commands.waiting)


def approve(
    approval: str,
    by: str | None = None,
    account: str | None = None,
    test: bool = False,
    progress: str | None = None,
    **job: Any,
) -> dict[str, Any]:
    """
    Apply exactly that saved plan, unless the config or the state has changed since.

    The bucket keeps a record with Salt's user, and with the name in ``by``.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.approve net-3fa9c1d2e0
    """
    return _do(
        account, lambda one: _engine(one, test, progress).approve(str(approval), salt_calls.who(by, job))
    )


def reject(
    approval: str, by: str | None = None, account: str | None = None, test: bool = False, **job: Any
) -> dict[str, Any]:
    """
    Drop that saved plan, with a record as for ``approve``. The next run plans again.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.reject net-3fa9c1d2e0
    """
    return _do(
        account, lambda one: admin_commands.reject(one, str(approval), salt_calls.who(by, job), _is_dry(test))
    )


def pull(folder: str, force: bool = False, account: str | None = None, test: bool = False) -> dict[str, Any]:
    """
    Write the bucket's config and its files into a ``folder`` on the minion. ``force`` overwrites.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.pull /root/infralib
    """
    return _do(account, lambda one: admin_commands.pull(one, folder, force, _is_dry(test)))


def destroy(
    confirm: str | None = None,
    steps: str | list[str] | None = None,
    account: str | None = None,
    test: bool = False,
    progress: str | None = None,
) -> dict[str, Any]:
    """
    Destroy what the steps have made, the last step first, with no approval. ``confirm`` is the prefix.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.destroy test=True
        salt infra infralib.destroy confirm=dev
    """
    given = None if confirm is None else str(confirm)
    return _do(account, lambda one: _engine(one, test, progress).destroy(given, salt_calls.names(steps)))


def unlock(step: str, account: str | None = None, test: bool = False) -> dict[str, Any]:
    """
    Remove the lock that a killed Terraform has left on a step's state. Be sure that none is running.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.unlock net
    """
    return _do(account, lambda one: admin_commands.unlock(one, str(step), _is_dry(test)))


def settings() -> dict[str, Any]:
    """
    Return what the formula needs: by account, the arguments of its update ``schedule``. None is a secret.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.settings
    """
    return pillar.get_formula_settings(__pillar__.value())


def bootstrap(account: str | None = None, test: bool = False) -> dict[str, Any]:
    """
    Ensure the shared resources and the stored config. With pillar ``agent_jobs``, the agent's own jobs too.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.bootstrap
    """
    return _do(account, lambda one: lifecycle_commands.bootstrap(one, _is_dry(test)))


def service_account(account: str | None = None, test: bool = False) -> dict[str, Any]:
    """
    Ensure the CI/CD identity, with its key in SSM or Secret Manager. The key is never returned.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.service_account
    """
    return _do(account, lambda one: lifecycle_commands.service_account(one, _is_dry(test)))


def delete(
    confirm: str | None = None,
    delete_bucket: bool = False,
    delete_service_account: bool = False,
    force: bool = False,
    account: str | None = None,
    test: bool = False,
) -> dict[str, Any]:
    """
    Delete the pipelines, roles and logs, and report every error. ``confirm`` is the prefix.

    It is refused while Terraform's state holds resources, unless ``force``.

    CLI Example:

    .. code-block:: bash

        salt infra infralib.delete test=True
        salt infra infralib.delete confirm=dev delete_bucket=True
    """
    with as_salt_error():
        bucket = _validation.parse_argument("delete_bucket", _validation.parse_flag, delete_bucket)
        identity = _validation.parse_argument(
            "delete_service_account", _validation.parse_flag, delete_service_account
        )
        forced = _validation.parse_argument("force", _validation.parse_flag, force)
    word = None if confirm is None else str(confirm)
    return _do(
        account, lambda one: lifecycle_commands.delete(one, word, bucket, identity, forced, _is_dry(test))
    )
