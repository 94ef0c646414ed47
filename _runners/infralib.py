"""
Runs the ``infralib`` functions on every account of the targeted minions, with a line for each step.

By default the targets are the minions with pillar ``infralib``. ``results`` has a key for each minion, or
``MINION:ACCOUNT``; ``account`` picks one. ``wait`` is the most seconds to wait for them all.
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


def _recorded(
    fleet: AccountRunner, name: str, work: Callable[..., Report], *shown: str, **given: Any
) -> dict[str, Any]:
    """``shown`` names the arguments that the history keeps."""
    target = {"tgt": fleet.tgt, "tgt_type": fleet.tgt_type, "account": fleet.account}
    kept = {key: given[key] for key in shown}
    run = run_history.RunRecorder(__opts__, __user__, f"infralib.{name}", given["test"], **target, **kept)
    return runner_return(__context__, run.wrap(lambda: work(name, **given)))


def _decided(fleet: AccountRunner, name: str, approval: str, test: bool) -> dict[str, Any]:
    """Jobs that a runner publishes carry only the master's own user."""
    by = run_history.calling_user(__user__)
    return _recorded(fleet, name, fleet.decide, "approval", approval=str(approval), by=by, test=test)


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
    fleet = AccountRunner(__opts__, tgt, tgt_type, account)
    return runner_return(__context__, lambda: fleet.look("validate", config=config))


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
    fleet = AccountRunner(__opts__, tgt, tgt_type, account)
    return runner_return(__context__, lambda: fleet.look("render", steps=steps))


@_checked
def plan(
    tgt: str | list[str] | None = None,
    tgt_type: str = "glob",
    steps: str | list[str] | None = None,
    account: str | None = None,
    wait: float = 86400,
) -> dict[str, Any]:
    """
    Show what ``run`` would change. Exits 3 if there is something.

    CLI Example:

    .. code-block:: bash

        salt-run infralib.plan
    """
    fleet = AccountRunner(__opts__, tgt, tgt_type, account, wait)
    return runner_return(__context__, lambda: fleet.change("plan", steps=steps))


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
    fleet = AccountRunner(__opts__, tgt, tgt_type, account, wait)
    return _recorded(fleet, "run", fleet.change, "steps", steps=steps, test=test)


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
    fleet = AccountRunner(__opts__, tgt, tgt_type, account, wait)
    return _recorded(fleet, "update", fleet.change, "steps", steps=steps, test=test)


@_checked
def status(
    tgt: str | list[str] | None = None, tgt_type: str = "glob", account: str | None = None
) -> dict[str, Any]:
    """
    Show versions, pending plans, any live run and the last decisions.

    CLI Example:

    .. code-block:: bash

        salt-run infralib.status
    """
    fleet = AccountRunner(__opts__, tgt, tgt_type, account)
    return runner_return(__context__, lambda: fleet.look("status"))


@_checked
def outputs(
    tgt: str | list[str] | None = None,
    tgt_type: str = "glob",
    steps: str | list[str] | None = None,
    account: str | None = None,
    reveal: bool = False,
) -> dict[str, Any]:
    """
    Show the outputs. ``reveal`` puts the sensitive ones in the job cache too.

    CLI Example:

    .. code-block:: bash

        salt-run infralib.outputs infra steps=net
    """
    fleet = AccountRunner(__opts__, tgt, tgt_type, account)
    return runner_return(__context__, lambda: fleet.look("outputs", steps=steps, reveal=reveal))


@_checked
def pending(
    tgt: str | list[str] | None = None, tgt_type: str = "glob", account: str | None = None
) -> dict[str, Any]:
    """
    Show the plans that wait for a person. Exits 4 if there are any.

    CLI Example:

    .. code-block:: bash

        salt-run infralib.pending
    """
    fleet = AccountRunner(__opts__, tgt, tgt_type, account)
    return runner_return(__context__, lambda: fleet.look("pending"))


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
    Apply exactly that saved plan, in the account where it waits, and record who asked.

    CLI Example:

    .. code-block:: bash

        salt-run infralib.approve net-3fa9c1d2e0
    """
    fleet = AccountRunner(__opts__, tgt, tgt_type, account, wait)
    return _decided(fleet, "approve", approval, test)


@_checked
def reject(
    approval: str,
    tgt: str | list[str] | None = None,
    tgt_type: str = "glob",
    account: str | None = None,
    test: bool = False,
) -> dict[str, Any]:
    """
    Drop that saved plan, and record who asked.

    CLI Example:

    .. code-block:: bash

        salt-run infralib.reject net-3fa9c1d2e0
    """
    fleet = AccountRunner(__opts__, tgt, tgt_type, account)
    return _decided(fleet, "reject", approval, test)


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
    fleet = AccountRunner(__opts__, tgt, tgt_type, account)
    return _recorded(fleet, "pull", fleet.change, "folder", "force", folder=folder, force=force, test=test)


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
    Destroy what the steps of one account have made, the last step first. ``confirm`` is its prefix.

    CLI Example:

    .. code-block:: bash

        salt-run infralib.destroy infra confirm=dev
    """
    fleet = AccountRunner(__opts__, tgt, tgt_type, account, wait)
    return _recorded(fleet, "destroy", fleet.remove, "steps", confirm=confirm, steps=steps, test=test)


@_checked
def bootstrap(
    tgt: str | list[str] | None = None, tgt_type: str = "glob", account: str | None = None, test: bool = False
) -> dict[str, Any]:
    """
    Ensure the shared resources and the stored config. With pillar ``agent_jobs``, the agent's own jobs too.

    CLI Example:

    .. code-block:: bash

        salt-run infralib.bootstrap
    """
    fleet = AccountRunner(__opts__, tgt, tgt_type, account)
    return _recorded(fleet, "bootstrap", fleet.change, test=test)


@_checked
def service_account(
    tgt: str | list[str] | None = None, tgt_type: str = "glob", account: str | None = None, test: bool = False
) -> dict[str, Any]:
    """
    Ensure the CI/CD identity, with its key in SSM or Secret Manager. The key is never returned.

    CLI Example:

    .. code-block:: bash

        salt-run infralib.service_account infra
    """
    fleet = AccountRunner(__opts__, tgt, tgt_type, account)
    return _recorded(fleet, "service_account", fleet.change, test=test)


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
    Delete the pipelines, roles and logs, and report every error. ``confirm`` is the prefix.

    It is refused while Terraform's state holds resources, unless ``force``.

    CLI Example:

    .. code-block:: bash

        salt-run infralib.delete infra confirm=dev
    """
    fleet = AccountRunner(__opts__, tgt, tgt_type, account)
    given = {"delete_bucket": delete_bucket, "delete_service_account": delete_service_account, "force": force}
    return _recorded(fleet, "delete", fleet.remove, *given, confirm=confirm, test=test, **given)
