"""Commands for the estate as a whole."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import saltext_estate

MISSING = None
try:
    from saltext_estate.core.results import runner_return
    from saltext_estate.estate import apply as _apply
    from saltext_estate.estate import plan as _plan
    from saltext_estate.estate import targets
except ImportError as err:
    MISSING = err

if TYPE_CHECKING:
    __context__: dict[str, Any] = {}
    __opts__: dict[str, Any] = {}
    __user__: str = ""

_TABLE = "estate_plan"


def __virtual__() -> str | tuple[bool, str]:
    return saltext_estate.virtual("estate", "0.1.0", MISSING)


def validate(tgt: str | list[str] = "*", tgt_type: str = "glob") -> dict[str, Any]:
    """
    Check the pillar of the targeted minions on the master, so it works when they are down.

    An id that is spelt out needs no accepted key. ``sdb://`` addresses are not looked up, since
    their profiles belong to the minions: the execution function of the same name does that.

    CLI Example:

    .. code-block:: bash

        salt-run estate.validate 'con-*'
    """
    return runner_return(__context__, lambda: targets.validate_all(__opts__, tgt, tgt_type))


def plan(
    stages: str | list[str] | None = None, save: str | None = None, html: str | None = None
) -> dict[str, Any]:
    """
    Check all pillar, and show what ``apply`` would change on every system. Exits 3 if there is something.

    ``stages`` limits it to some of ``estate:stages``. ``save`` writes a plan for ``apply`` to that file,
    unless a host has failed. ``html`` writes the table as a page that needs no other file.

    CLI Example:

    .. code-block:: bash

        salt-run estate.plan
        salt-run estate.plan save=plan.json html=plan.html
    """
    return runner_return(__context__, lambda: _plan.plan(__opts__, stages, save, html, __user__), _TABLE)


def apply(
    stages: str | list[str] | None = None,
    plan: str | None = None,
    approve: str | list[str] | None = None,
    test: bool = False,
) -> dict[str, Any]:
    """
    Bring every system to its pillar, in the order of ``estate:stages``. A rerun resumes.

    With a saved ``plan``, it refuses if pillar has changed since. ``approve`` names the gates that may
    pass, each as ``STAGE/WAVE``. ``test`` makes it a plan.

    CLI Example:

    .. code-block:: bash

        salt-run estate.apply plan=plan.json
        salt-run estate.apply approve=deployd/last
    """
    return runner_return(__context__, lambda: _apply.apply(__opts__, stages, plan, approve, test), _TABLE)


def stage(
    stage: str,
    plan: str | None = None,
    approve: str | list[str] | None = None,
    test: bool = False,
    part_of: int | None = None,
) -> dict[str, Any]:
    """
    Converge one stage, whatever comes before it. This is the step for an orchestration.

    The arguments are those of ``apply``. If the process ``part_of`` ends, so does this one.

    CLI Example:

    .. code-block:: bash

        salt-run estate.stage nodegrid
    """
    return runner_return(
        __context__, lambda: _apply.stage(__opts__, stage, plan, approve, test, part_of), _TABLE
    )
