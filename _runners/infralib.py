"""
Runs the ``infralib`` functions on every account of the targeted minions, and shows each step's progress.

By default the targets are the minions with pillar ``infralib``. ``account`` selects one account on each.
``results`` has a key for each minion, or ``MINION:ACCOUNT``. ``wait`` is the overall timeout, in seconds.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import saltext_estate
from saltext_estate.core.runtime.runner_arguments import make_argument_checker

with saltext_estate.ImportGuard(__file__) as _imports:
    from saltext_estate.core.output.results import Report, runner_return
    from saltext_estate.core.runtime import run_history
    from saltext_estate.infralib.runner import AccountRunner

__context__: dict[str, Any]
__opts__: dict[str, Any]

__user__ = ""  # Salt sets it for a call that it runs as a job
_checked = make_argument_checker("infralib", lambda: __context__)


def __virtual__() -> str | tuple[bool, str]:
    return _imports.virtual()


def _run_recorded(
    accounts: AccountRunner,
    command: str,
    run_command: Callable[..., Report],
    *recorded_names: str,
    **arguments: Any,
) -> dict[str, Any]:
    """Run a command, and add it to the run history with the arguments that ``recorded_names`` lists."""
    target = {"tgt": accounts.tgt, "tgt_type": accounts.tgt_type, "account": accounts.account}
    recorded_arguments = {name: arguments[name] for name in recorded_names}
    recorder = run_history.RunRecorder(
        __opts__, __user__, f"infralib.{command}", arguments["test"], **target, **recorded_arguments
    )
    return runner_return(__context__, recorder.wrap(lambda: run_command(command, **arguments)))


def _run_decision(accounts: AccountRunner, command: str, approval: str, test: bool) -> dict[str, Any]:
    """Approve or reject a plan. The caller is passed on, since a runner's jobs carry the master's user."""
    caller = run_history.calling_user(__user__)
    return _run_recorded(
        accounts, command, accounts.run_decision, "approval", approval=str(approval), by=caller, test=test
    )


@_checked
def validate(
    tgt: str | list[str] | None = None,
    tgt_type: str = "glob",
    config: str | None = None,
    account: str | None = None,
) -> dict[str, Any]:
    """
    Check each config, without git or the cloud.

    CLI Example:

    .. code-block:: bash

        salt-run infralib.validate
    """
    accounts = AccountRunner(__opts__, tgt, tgt_type, account)
    return runner_return(__context__, lambda: accounts.run_query("validate", config=config))


@_checked
def render(
    tgt: str | list[str] | None = None,
    tgt_type: str = "glob",
    steps: str | list[str] | None = None,
    account: str | None = None,
) -> dict[str, Any]:
    """
    Show the files of each step, with secrets masked.

    CLI Example:

    .. code-block:: bash

        salt-run infralib.render infra steps=net --out=nested
    """
    accounts = AccountRunner(__opts__, tgt, tgt_type, account)
    return runner_return(__context__, lambda: accounts.run_query("render", steps=steps))


@_checked
def plan(
    tgt: str | list[str] | None = None,
    tgt_type: str = "glob",
    steps: str | list[str] | None = None,
    account: str | None = None,
    wait: float = 86400,
) -> dict[str, Any]:
    """
    Show what ``run`` would change. Exits 3 if there are changes.

    CLI Example:

    .. code-block:: bash

        salt-run infralib.plan
    """
    accounts = AccountRunner(__opts__, tgt, tgt_type, account, wait)
    return runner_return(__context__, lambda: accounts.run_change("plan", steps=steps))


@_checked
def run(
    tgt: str | list[str] | None = None,
    tgt_type: str = "glob",
    steps: str | list[str] | None = None,
    account: str | None = None,
    test: bool = False,
    wait: float = 86400,
) -> dict[str, Any]:
    """
    Plan and apply each step once. Exits 4 if a plan waits for approval.

    CLI Example:

    .. code-block:: bash

        salt-run infralib.run 'infra-*'
    """
    accounts = AccountRunner(__opts__, tgt, tgt_type, account, wait)
    return _run_recorded(accounts, "run", accounts.run_change, "steps", steps=steps, test=test)


@_checked
def update(
    tgt: str | list[str] | None = None,
    tgt_type: str = "glob",
    steps: str | list[str] | None = None,
    account: str | None = None,
    test: bool = False,
    wait: float = 86400,
) -> dict[str, Any]:
    """
    Move modules to newer releases, one release at a time.

    CLI Example:

    .. code-block:: bash

        salt-run infralib.update
    """
    accounts = AccountRunner(__opts__, tgt, tgt_type, account, wait)
    return _run_recorded(accounts, "update", accounts.run_change, "steps", steps=steps, test=test)


@_checked
def status(
    tgt: str | list[str] | None = None, tgt_type: str = "glob", account: str | None = None
) -> dict[str, Any]:
    """
    Show each module's versions, the waiting plans, any live run and the last decisions.

    CLI Example:

    .. code-block:: bash

        salt-run infralib.status
    """
    accounts = AccountRunner(__opts__, tgt, tgt_type, account)
    return runner_return(__context__, lambda: accounts.run_query("status"))


@_checked
def outputs(
    tgt: str | list[str] | None = None,
    tgt_type: str = "glob",
    steps: str | list[str] | None = None,
    account: str | None = None,
    reveal: bool = False,
) -> dict[str, Any]:
    """
    Show the steps' outputs. ``reveal=True`` unmasks the sensitive ones, also in the job cache.

    CLI Example:

    .. code-block:: bash

        salt-run infralib.outputs infra steps=net
    """
    accounts = AccountRunner(__opts__, tgt, tgt_type, account)
    return runner_return(__context__, lambda: accounts.run_query("outputs", steps=steps, reveal=reveal))


@_checked
def pending(
    tgt: str | list[str] | None = None, tgt_type: str = "glob", account: str | None = None
) -> dict[str, Any]:
    """
    Show the plans that wait for approval. Exits 4 if there are any.

    CLI Example:

    .. code-block:: bash

        salt-run infralib.pending
    """
    accounts = AccountRunner(__opts__, tgt, tgt_type, account)
    return runner_return(__context__, lambda: accounts.run_query("pending"))


@_checked
def approve(
    approval: str,
    tgt: str | list[str] | None = None,
    tgt_type: str = "glob",
    account: str | None = None,
    test: bool = False,
    wait: float = 86400,
) -> dict[str, Any]:
    """
    Apply the saved plan with this id, in the account where it waits, and record who approved it.

    CLI Example:

    .. code-block:: bash

        salt-run infralib.approve net-3fa9c1d2e0
    """
    accounts = AccountRunner(__opts__, tgt, tgt_type, account, wait)
    return _run_decision(accounts, "approve", approval, test)


@_checked
def reject(
    approval: str,
    tgt: str | list[str] | None = None,
    tgt_type: str = "glob",
    account: str | None = None,
    test: bool = False,
) -> dict[str, Any]:
    """
    Drop the saved plan with this id, and record who rejected it.

    CLI Example:

    .. code-block:: bash

        salt-run infralib.reject net-3fa9c1d2e0
    """
    accounts = AccountRunner(__opts__, tgt, tgt_type, account)
    return _run_decision(accounts, "reject", approval, test)


@_checked
def pull(
    tgt: str | list[str],
    folder: str,
    tgt_type: str = "glob",
    force: bool = False,
    account: str | None = None,
    test: bool = False,
) -> dict[str, Any]:
    """
    Write each bucket's config and its files into a ``folder`` on its minion.

    CLI Example:

    .. code-block:: bash

        salt-run infralib.pull infra /root/infralib
    """
    accounts = AccountRunner(__opts__, tgt, tgt_type, account)
    return _run_recorded(
        accounts, "pull", accounts.run_change, "folder", "force", folder=folder, force=force, test=test
    )


@_checked
def destroy(
    tgt: str | list[str],
    confirm: str | None = None,
    tgt_type: str = "glob",
    steps: str | list[str] | None = None,
    account: str | None = None,
    test: bool = False,
    wait: float = 86400,
) -> dict[str, Any]:
    """
    Destroy the resources of one account's steps, the last step first. ``confirm`` must be its prefix.

    CLI Example:

    .. code-block:: bash

        salt-run infralib.destroy infra confirm=dev
    """
    accounts = AccountRunner(__opts__, tgt, tgt_type, account, wait)
    return _run_recorded(
        accounts, "destroy", accounts.run_removal, "steps", confirm=confirm, steps=steps, test=test
    )


@_checked
def bootstrap(
    tgt: str | list[str] | None = None, tgt_type: str = "glob", account: str | None = None, test: bool = False
) -> dict[str, Any]:
    """
    Ensure the shared resources and the stored config.

    With pillar ``agent_jobs``, also ensure the cloud jobs that run the agent itself.

    CLI Example:

    .. code-block:: bash

        salt-run infralib.bootstrap
    """
    accounts = AccountRunner(__opts__, tgt, tgt_type, account)
    return _run_recorded(accounts, "bootstrap", accounts.run_change, test=test)


@_checked
def service_account(
    tgt: str | list[str] | None = None,
    tgt_type: str = "glob",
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

        salt-run infralib.service_account infra
        salt-run infralib.service_account infra rotate_credentials=True
    """
    accounts = AccountRunner(__opts__, tgt, tgt_type, account)
    options = {"trust_role": trust_role, "rotate_credentials": rotate_credentials, "remove_user": remove_user}
    return _run_recorded(accounts, "service_account", accounts.run_change, *options, test=test, **options)


@_checked
def add_custom(
    tgt: str | list[str],
    name: str,
    source: str,
    tgt_type: str = "glob",
    overwrite: bool = False,
    account: str | None = None,
    test: bool = False,
) -> dict[str, Any]:
    """
    Store a secure parameter in one account. Replacing a value needs ``overwrite=True``.

    ``source`` is a file on the master, or an ``sdb://`` address there. The value travels sealed.

    CLI Example:

    .. code-block:: bash

        salt-run infralib.add_custom infra slack-token /root/slack-token
    """
    accounts = AccountRunner(__opts__, tgt, tgt_type, account)
    options = {"name": name, "overwrite": overwrite}
    return _run_recorded(
        accounts, "add_custom", accounts.run_with_secret, *options, source=source, test=test, **options
    )


@_checked
def get_custom(
    tgt: str | list[str], name: str, tgt_type: str = "glob", reveal: bool = False, account: str | None = None
) -> dict[str, Any]:
    """
    Show that a parameter exists. ``reveal=True`` unmasks its value, also in the job cache.

    CLI Example:

    .. code-block:: bash

        salt-run infralib.get_custom infra slack-token
    """
    accounts = AccountRunner(__opts__, tgt, tgt_type, account)
    return runner_return(__context__, lambda: accounts.run_query("get_custom", name=name, reveal=reveal))


@_checked
def list_custom(
    tgt: str | list[str] | None = None, tgt_type: str = "glob", account: str | None = None
) -> dict[str, Any]:
    """
    Show the names of the parameters that this pack or the agent has stored.

    CLI Example:

    .. code-block:: bash

        salt-run infralib.list_custom
    """
    accounts = AccountRunner(__opts__, tgt, tgt_type, account)
    return runner_return(__context__, lambda: accounts.run_query("list_custom"))


@_checked
def delete_custom(
    tgt: str | list[str], name: str, tgt_type: str = "glob", account: str | None = None, test: bool = False
) -> dict[str, Any]:
    """
    Delete one of those parameters from one account.

    CLI Example:

    .. code-block:: bash

        salt-run infralib.delete_custom infra slack-token
    """
    accounts = AccountRunner(__opts__, tgt, tgt_type, account)
    return _run_recorded(accounts, "delete_custom", accounts.run_removal, "name", name=name, test=test)


@_checked
def delete(
    tgt: str | list[str],
    confirm: str | None = None,
    tgt_type: str = "glob",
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

        salt-run infralib.delete infra confirm=dev
    """
    accounts = AccountRunner(__opts__, tgt, tgt_type, account)
    options = {
        "delete_bucket": delete_bucket,
        "delete_service_account": delete_service_account,
        "force": force,
    }
    return _run_recorded(
        accounts, "delete", accounts.run_removal, *options, confirm=confirm, test=test, **options
    )
