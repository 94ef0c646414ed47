"""
Manage many Nodegrids from one process, without proxy minions.

``tgt_type`` is ``glob``, ``list``, ``pcre``, ``grain``, ``grain_pcre``, ``pillar`` or ``pillar_pcre``. The
runner's settings are ``nodegrid:fleet`` in the pillar of the master's id, or of ``pillar_id``.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import saltext_estate
from saltext_estate.core.runtime.runner_arguments import make_argument_checker

# Salt loads every runner for each call, so a function imports what only it needs.
with saltext_estate.ImportGuard(__file__, extra="nodegrid") as _imports:
    saltext_estate.require_packages("filelock", "legacycrypt", "pexpect")
    from saltext_estate.core.output.results import Report, runner_return
    from saltext_estate.core.runtime import run_history

__context__: dict[str, Any]
__opts__: dict[str, Any]

__user__ = ""  # Salt sets this when it runs the call as a job
_check_arguments = make_argument_checker("nodegrid", lambda: __context__)

Target = str | list[str]


def __virtual__() -> str | tuple[bool, str]:
    return _imports.virtual()


def _run_on_fleet(
    name: str,
    tgt: Target,
    tgt_type: str,
    pillar_id: str | None,
    operation: Callable[..., Report],
    *args: Any,
    history: dict[str, Any] | None = None,
    checks_drift: bool = False,
) -> dict[str, Any]:
    """
    Call ``operation`` with the targeted fleet and ``args``, and return its report as a runner's return.

    A function that changes something passes ``history``: ``test``, and its arguments that hold no secret.
    The run is then recorded for ``estate.history``.
    """
    from saltext_estate.core.notifications import notifier
    from saltext_estate.nodegrid.fleet import dispatch

    runner = f"nodegrid.{name}"

    def run_operation() -> Report:
        with dispatch.open_fleet(__opts__, runner, tgt, tgt_type, pillar_id) as fleet:
            return operation(fleet, *args)

    if checks_drift:
        user = run_history.calling_user(__user__)
        work = partial(notifier.run_and_notify, __opts__, runner, user, run_operation, checks_drift=True)
        return runner_return(__context__, work)
    if history is None:
        return runner_return(__context__, run_operation)
    arguments = {"tgt": tgt, "tgt_type": tgt_type, **history, "pillar_id": pillar_id}
    recorder = run_history.RunRecorder(__opts__, __user__, runner, **arguments)
    return runner_return(__context__, recorder.wrap(run_operation))


@_check_arguments
def call(
    tgt: Target,
    function: str,
    *args: Any,
    tgt_type: str = "glob",
    pillar_id: str | None = None,
    **kwargs: Any,
) -> dict[str, Any]:
    """
    Run a ``nodegrid`` execution function on each device. Each device's row has the value as ``return``.

    CLI Example:

    .. code-block:: bash

        salt-run nodegrid.call 'con-*' cli "show /system/about"
        salt-run nodegrid.call nodegrid:model:NSR ping tgt_type=grain
    """
    from saltext_estate.nodegrid.fleet.operations import change_history, function_calls

    return _run_on_fleet(
        "call",
        tgt,
        tgt_type,
        pillar_id,
        change_history.log_changes(function_calls.call_function, is_call=True),
        function,
        args,
        kwargs,
        history=change_history.describe_call(function, args, kwargs),
    )


@_check_arguments
def apply(
    tgt: Target,
    tgt_type: str = "glob",
    batch: int | str | None = None,
    approve: str | list[str] | None = None,
    pillar_id: str | None = None,
    test: bool = False,
) -> dict[str, Any]:
    """
    Make licences and settings match pillar, as the formula does, in the waves of ``nodegrid:fleet:apply``.

    ``batch`` overrides the batch size of every wave. ``approve`` names the gated waves that may start.
    Run it again to resume.

    CLI Example:

    .. code-block:: bash

        salt-run nodegrid.apply 'con-*' test=True
        salt-run nodegrid.apply 'con-*' batch=10%
    """
    from saltext_estate.nodegrid.fleet.operations import convergence

    history = {"test": test, "batch": batch, "approve": approve}
    return _run_on_fleet(
        "apply", tgt, tgt_type, pillar_id, convergence.apply, batch, approve, test, history=history
    )


@_check_arguments
def drift(tgt: Target = "*", tgt_type: str = "glob", pillar_id: str | None = None) -> dict[str, Any]:
    """
    Show how the devices differ from pillar. Exits 0 if none does, 3 if some do, and 1 if any failed.

    CLI Example:

    .. code-block:: bash

        salt-run nodegrid.drift
    """
    from saltext_estate.nodegrid.fleet.operations import convergence

    return _run_on_fleet("drift", tgt, tgt_type, pillar_id, convergence.report_drift, checks_drift=True)


@_check_arguments
def inventory(
    tgt: Target = "*", tgt_type: str = "glob", csv: str | None = None, pillar_id: str | None = None
) -> dict[str, Any]:
    """
    List each device's model, version, serial number and number of serial ports, and refresh its grains.

    ``csv`` names a file to write the list to as well. For JSON, use ``--out=json``.

    CLI Example:

    .. code-block:: bash

        salt-run nodegrid.inventory csv=consoles.csv
    """
    from saltext_estate.nodegrid.fleet.operations import hardware_list

    return _run_on_fleet("inventory", tgt, tgt_type, pillar_id, hardware_list.list_hardware, csv)


@_check_arguments
def find(
    name: str | list[str], tgt: Target = "*", tgt_type: str = "glob", pillar_id: str | None = None
) -> dict[str, Any]:
    """
    Say which device and port the equipment called ``name`` is on, and who has its console open.

    ``name`` is a port's name or a glob, or several with commas. ``tgt`` limits the devices to search.

    CLI Example:

    .. code-block:: bash

        salt-run nodegrid.find rtr1
        salt-run nodegrid.find 'sw-*' tgt='con-ams-*'
    """
    from saltext_estate.nodegrid.fleet.consoles.search import find_ports

    return _run_on_fleet("find", tgt, tgt_type, pillar_id, find_ports, name)


@_check_arguments
def console(
    name: str | list[str],
    commands: str | list[str] | None = None,
    tgt: Target = "*",
    tgt_type: str = "glob",
    steps: list[dict[str, Any]] | None = None,
    prompt: str | None = None,
    timeout: float | None = None,
    open_login: str | None = None,
    ignore_errors: bool = False,
    retry_login: bool = False,
    pillar_id: str | None = None,
    test: bool = False,
) -> dict[str, Any]:
    """
    Run commands on the console of each port that ``name`` matches, as for ``find``.

    The other arguments are those of the execution function ``nodegrid.console``. Each port has a row.

    CLI Example:

    .. code-block:: bash

        salt-run nodegrid.console rtr1 "show version"
        salt-run nodegrid.console 'rtr-*' '[enable, show running-config]' test=True
    """
    from saltext_estate.nodegrid.fleet.consoles.commands import run_commands

    request = {
        "commands": commands,
        "steps": steps,
        "prompt": prompt,
        "timeout": timeout,
        "open_login": open_login,
        "ignore_errors": ignore_errors,
        "retry_login": retry_login,
        "test": test,
    }
    history = {"test": test, "name": name}
    return _run_on_fleet("console", tgt, tgt_type, pillar_id, run_commands, name, request, history=history)


@_check_arguments
def selftest(device: str, pillar_id: str | None = None) -> dict[str, Any]:
    """
    Try the pack's assumptions on one device, by reading only. Exits 1 if one does not hold.

    The report has the model and the firmware version, and no secret, name or address.

    CLI Example:

    .. code-block:: bash

        salt-run nodegrid.selftest con-ams-07
    """
    from saltext_estate.nodegrid.fleet.operations.selftest import run_selftest

    return _run_on_fleet("selftest", device, "list", pillar_id, run_selftest)


@_check_arguments
def backup(
    tgt: Target = "*", tgt_type: str = "glob", pillar_id: str | None = None, test: bool = False
) -> dict[str, Any]:
    """
    Commit each device's settings, with secrets masked, to the git repository ``nodegrid:fleet:backups``.

    CLI Example:

    .. code-block:: bash

        salt-run nodegrid.backup
    """
    from saltext_estate.nodegrid.fleet.operations import backups

    return _run_on_fleet("backup", tgt, tgt_type, pillar_id, backups.back_up, test, history={"test": test})


@_check_arguments
def restore(
    device: str,
    revision: str = "HEAD",
    source: str | None = None,
    confirm: str | None = None,
    pillar_id: str | None = None,
    test: bool = False,
) -> dict[str, Any]:
    """
    Restore a backup to a device, or to the unit that replaced it, and list the secrets that are missing.

    Without ``confirm`` this is a dry run, which prints the value for ``confirm``. ``revision`` is a git
    revision of the backup repository. ``source`` is the id whose backup to use, if not the device's own.

    CLI Example:

    .. code-block:: bash

        salt-run nodegrid.restore con-ams-07 revision=HEAD~3
    """
    from saltext_estate.nodegrid.fleet.operations import change_history, restores

    history = {"test": confirm is None or test, "tgt_type": None, "revision": revision, "source": source}
    args = (revision, source, confirm, test)
    operation = change_history.log_changes(restores.restore)
    return _run_on_fleet("restore", device, "list", pillar_id, operation, *args, history=history)


@_check_arguments
def adopt(
    tgt: Target, folder: str, tgt_type: str = "glob", pillar_id: str | None = None, test: bool = False
) -> dict[str, Any]:
    """
    Write each device's current settings to a pillar file in ``folder``. Applying that file changes nothing.

    CLI Example:

    .. code-block:: bash

        salt-run nodegrid.adopt con-ams-07 /srv/pillar/consoles
    """
    from saltext_estate.nodegrid.fleet.operations import adoption

    history = {"test": test, "folder": folder}
    return _run_on_fleet("adopt", tgt, tgt_type, pillar_id, adoption.adopt, folder, test, history=history)


@_check_arguments
def upgrade(
    tgt: Target,
    tgt_type: str = "glob",
    stage_only: bool = False,
    batch: int | str | None = None,
    approve: str | list[str] | None = None,
    pillar_id: str | None = None,
    test: bool = False,
) -> dict[str, Any]:
    """
    Install ``nodegrid:firmware`` in the waves of ``nodegrid:fleet:upgrade``. Run it again to resume.

    Each device is checked, backed up, staged, rebooted and verified. ``stage_only`` only copies and checks
    the image, without a reboot. ``batch`` and ``approve`` are as for ``apply``.

    CLI Example:

    .. code-block:: bash

        salt-run nodegrid.upgrade 'con-*' stage_only=True
        salt-run nodegrid.upgrade 'con-*'
    """
    from saltext_estate.nodegrid.fleet.operations import change_history, upgrades

    arguments = {"stage_only": stage_only, "batch": batch, "approve": approve, "test": test}
    has_waves = stage_only not in (True, "yes")  # they log their own changes
    operation = upgrades.upgrade if has_waves else change_history.log_changes(upgrades.upgrade)
    return _run_on_fleet(
        "upgrade", tgt, tgt_type, pillar_id, operation, *arguments.values(), history=arguments
    )


@_check_arguments
def provision(
    tgt: Target,
    tgt_type: str = "glob",
    replaced: bool = False,
    pillar_id: str | None = None,
    test: bool = False,
) -> dict[str, Any]:
    """
    Give factory-fresh units the password, firmware, licences and settings in their pillar.

    Pass ``replaced=True`` if a new unit has taken over the address. Its stored host key is then forgotten.

    CLI Example:

    .. code-block:: bash

        salt-run nodegrid.provision 'con-ams-*'
        salt-run nodegrid.provision con-ams-07 replaced=True
    """
    from saltext_estate.nodegrid.fleet.operations import change_history, provisioning

    history = {"test": test, "replaced": replaced}
    operation = change_history.log_changes(provisioning.provision)
    return _run_on_fleet("provision", tgt, tgt_type, pillar_id, operation, replaced, test, history=history)


@_check_arguments
def rotate_password(
    tgt: Target, tgt_type: str = "glob", pillar_id: str | None = None, test: bool = False
) -> dict[str, Any]:
    """
    Change each device's password from ``proxy:previous:password`` to ``proxy:password``.

    Each device's row says which of the two it has.

    CLI Example:

    .. code-block:: bash

        salt-run nodegrid.rotate_password 'con-*'
    """
    from saltext_estate.nodegrid.fleet.operations import change_history, password_rotation

    return _run_on_fleet(
        "rotate_password",
        tgt,
        tgt_type,
        pillar_id,
        change_history.log_changes(password_rotation.rotate_passwords),
        test,
        history={"test": test},
    )
