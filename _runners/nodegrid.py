"""
Works on many Nodegrids from one process, with no proxy for any of them.

``tgt_type`` is ``glob``, ``list``, ``pcre``, ``grain``, ``grain_pcre``, ``pillar`` or ``pillar_pcre``. The
settings are ``nodegrid:fleet`` in the pillar of the master's id, or of ``pillar_id``.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import saltext_estate
from saltext_estate.core.runtime.runner_arguments import make_argument_checker

with saltext_estate.ImportGuard(__file__, extra="nodegrid") as _imports:
    from saltext_estate.core.output.results import Report, runner_return
    from saltext_estate.core.runtime import run_history
    from saltext_estate.nodegrid.fleet import dispatch
    from saltext_estate.nodegrid.fleet.operations import (
        adoption,
        backups,
        convergence,
        function_calls,
        hardware_list,
        password_rotation,
        provisioning,
        restores,
        upgrades,
    )

__context__: dict[str, Any]
__opts__: dict[str, Any]

__user__ = ""  # Salt sets it for a call that it runs as a job
_checked = make_argument_checker("nodegrid", lambda: __context__)

Target = str | list[str]


def __virtual__() -> str | tuple[bool, str]:
    return _imports.virtual()


def _run(
    name: str,
    tgt: Target,
    tgt_type: str,
    pillar_id: str | None,
    work: Callable[..., Report],
    *args: Any,
    record: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """A runner that changes something gives ``record``: ``test``, and its arguments that hold no secret."""

    def report() -> Report:
        with dispatch.open_fleet(__opts__, f"nodegrid.{name}", tgt, tgt_type, pillar_id) as targeted:
            return work(targeted, *args)

    if record is None:
        return runner_return(__context__, report)
    given = {"tgt": tgt, "tgt_type": tgt_type, **record, "pillar_id": pillar_id}
    return runner_return(
        __context__, run_history.RunRecorder(__opts__, __user__, f"nodegrid.{name}", **given).wrap(report)
    )


@_checked
def call(
    tgt: Target,
    function: str,
    *args: Any,
    tgt_type: str = "glob",
    pillar_id: str | None = None,
    **kwargs: Any,
) -> dict[str, Any]:
    """
    Run a ``nodegrid`` execution function on each device. Its value is the device's ``return``.

    CLI Example:

    .. code-block:: bash

        salt-run nodegrid.call 'con-*' cli "show /system/about"
        salt-run nodegrid.call nodegrid:model:NSR ping tgt_type=grain
    """
    return _run(
        "call",
        tgt,
        tgt_type,
        pillar_id,
        function_calls.call_function,
        function,
        args,
        kwargs,
        record={"function": function},
    )


@_checked
def apply(
    tgt: Target,
    tgt_type: str = "glob",
    batch: int | str | None = None,
    approve: str | list[str] | None = None,
    pillar_id: str | None = None,
    test: bool = False,
) -> dict[str, Any]:
    """
    Bring licences and settings to pillar as the formula does, in the waves of ``nodegrid:fleet:apply``.

    ``batch`` replaces each wave's own. ``approve`` names the gated waves that may start. A rerun resumes.

    CLI Example:

    .. code-block:: bash

        salt-run nodegrid.apply 'con-*' test=True
        salt-run nodegrid.apply 'con-*' batch=10%
    """
    record = {"test": test, "batch": batch, "approve": approve}
    return _run("apply", tgt, tgt_type, pillar_id, convergence.apply, batch, approve, test, record=record)


@_checked
def drift(tgt: Target = "*", tgt_type: str = "glob", pillar_id: str | None = None) -> dict[str, Any]:
    """
    Show how the devices differ from pillar. Exits 0 if none does, 3 if some do, and 1 if any failed.

    CLI Example:

    .. code-block:: bash

        salt-run nodegrid.drift
    """
    return _run("drift", tgt, tgt_type, pillar_id, convergence.report_drift)


@_checked
def inventory(
    tgt: Target = "*", tgt_type: str = "glob", csv: str | None = None, pillar_id: str | None = None
) -> dict[str, Any]:
    """
    List each device's model, version, serial number and serial ports, and renew its grains.

    ``csv`` names a file to write as well. ``--out=json`` gives JSON.

    CLI Example:

    .. code-block:: bash

        salt-run nodegrid.inventory csv=consoles.csv
    """
    return _run("inventory", tgt, tgt_type, pillar_id, hardware_list.list_hardware, csv)


@_checked
def backup(
    tgt: Target = "*", tgt_type: str = "glob", pillar_id: str | None = None, test: bool = False
) -> dict[str, Any]:
    """
    Commit each device's settings, with secrets masked, to the git repository ``nodegrid:fleet:backups``.

    CLI Example:

    .. code-block:: bash

        salt-run nodegrid.backup
    """
    return _run("backup", tgt, tgt_type, pillar_id, backups.back_up, test, record={"test": test})


@_checked
def restore(
    device: str,
    revision: str = "HEAD",
    source: str | None = None,
    confirm: str | None = None,
    pillar_id: str | None = None,
    test: bool = False,
) -> dict[str, Any]:
    """
    Put a backup on a device, or on the unit that replaced it, and list the secrets that it lacks.

    Without ``confirm`` this is a dry run, which gives the value for ``confirm``. ``revision`` is one of the
    repository, and ``source`` the id whose backup to use, if not the device's own.

    CLI Example:

    .. code-block:: bash

        salt-run nodegrid.restore con-ams-07 revision=HEAD~3
    """
    record = {"test": confirm is None or test, "tgt_type": None, "revision": revision, "source": source}
    given = (revision, source, confirm, test)
    return _run("restore", device, "list", pillar_id, restores.restore, *given, record=record)


@_checked
def adopt(
    tgt: Target, folder: str, tgt_type: str = "glob", pillar_id: str | None = None, test: bool = False
) -> dict[str, Any]:
    """
    Write each device's settings into ``folder``, as pillar that applies with no change.

    CLI Example:

    .. code-block:: bash

        salt-run nodegrid.adopt con-ams-07 /srv/pillar/consoles
    """
    record = {"test": test, "folder": folder}
    return _run("adopt", tgt, tgt_type, pillar_id, adoption.adopt, folder, test, record=record)


@_checked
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
    Install ``nodegrid:firmware`` in the waves of ``nodegrid:fleet:upgrade``. A rerun resumes.

    Each device is checked, backed up, staged, rebooted and verified. ``stage_only`` copies and checks the
    image, and reboots nothing. ``batch`` and ``approve`` are as for ``apply``.

    CLI Example:

    .. code-block:: bash

        salt-run nodegrid.upgrade 'con-*' stage_only=True
        salt-run nodegrid.upgrade 'con-*'
    """
    given = {"stage_only": stage_only, "batch": batch, "approve": approve, "test": test}
    return _run("upgrade", tgt, tgt_type, pillar_id, upgrades.upgrade, *given.values(), record=given)


@_checked
def provision(
    tgt: Target,
    tgt_type: str = "glob",
    replaced: bool = False,
    pillar_id: str | None = None,
    test: bool = False,
) -> dict[str, Any]:
    """
    Take factory-fresh units to the password, firmware, licences and settings in their pillar.

    ``replaced`` says that a new unit stands at the address, so the host key on file is forgotten.

    CLI Example:

    .. code-block:: bash

        salt-run nodegrid.provision 'con-ams-*'
        salt-run nodegrid.provision con-ams-07 replaced=True
    """
    record = {"test": test, "replaced": replaced}
    return _run("provision", tgt, tgt_type, pillar_id, provisioning.provision, replaced, test, record=record)


@_checked
def rotate_password(
    tgt: Target, tgt_type: str = "glob", pillar_id: str | None = None, test: bool = False
) -> dict[str, Any]:
    """
    Take each device from ``proxy:previous:password`` to ``proxy:password``, and say which one it has.

    CLI Example:

    .. code-block:: bash

        salt-run nodegrid.rotate_password 'con-*'
    """
    return _run(
        "rotate_password",
        tgt,
        tgt_type,
        pillar_id,
        password_rotation.rotate_passwords,
        test,
        record={"test": test},
    )
