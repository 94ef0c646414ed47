"""Writes pillar for Proxmox VMs that already exist."""

from __future__ import annotations

from typing import Any

import saltext_estate
from saltext_estate.core.runtime.runner_arguments import make_argument_checker

# Salt loads every runner for each call, so a function imports what only it needs.
with saltext_estate.ImportGuard(__file__) as _imports:
    saltext_estate.require_packages("filelock")
    from saltext_estate.core.output.results import runner_return
    from saltext_estate.core.runtime import run_history

__context__: dict[str, Any]
__opts__: dict[str, Any]

__user__ = ""  # Salt sets it for a call that it runs as a job
_check_arguments = make_argument_checker("proxmox_vm", lambda: __context__)


def __virtual__() -> str | tuple[bool, str]:
    return _imports.virtual()


@_check_arguments
def adopt(minion: str, file: str, names: str | list[str] | None = None, test: bool = False) -> dict[str, Any]:
    """
    Write a pillar ``file`` that adopts the unmanaged VMs which ``minion`` sees, or those in ``names``.

    It changes no VM. With that file in the minion's pillar, the next plan has only imports.

    CLI Example:

    .. code-block:: bash

        salt-run proxmox_vm.adopt infra /srv/pillar/adopted_vms.sls names=db-1,db-2
    """
    from saltext_estate.proxmox_vm import adoption

    arguments = {"minion": minion, "file": file, "names": names}
    recorder = run_history.RunRecorder(__opts__, __user__, "proxmox_vm.adopt", test, **arguments)
    return runner_return(
        __context__, recorder.wrap(lambda: adoption.adopt(__opts__, minion, file, names, test))
    )
