"""
An Infralib account's backend and steps. Each state reads pillar ``infralib``, and ``name`` is only a label.

``account`` picks one of ``infralib:accounts``.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import saltext_estate

with saltext_estate.ImportGuard(__file__) as _imports:
    from saltext_estate.core.output.results import state_return
    from saltext_estate.infralib import admin_commands, lifecycle_commands, salt_calls
    from saltext_estate.infralib.account import Account
    from saltext_estate.infralib.engine.plan_apply import Engine

__env__: str
__opts__: dict[str, Any]
__pillar__: Any
__salt__: Any


def __virtual__() -> str | tuple[bool, str]:
    if "infralib.run" not in __salt__:
        return False, __salt__.missing_fun_string("infralib.run")
    return _imports.virtual()


def _converge(
    name: str, account: str | None, work: Callable[[Account, bool], dict[str, Any]]
) -> dict[str, Any]:
    one = Account(__pillar__.value(), account, __opts__, __salt__.value(), __env__)
    test = bool(__opts__["test"])
    return state_return(
        name, test, lambda: salt_calls.as_outcome(salt_calls.answered(one, lambda: work(one, test)))
    )


def backend(name: str, account: str | None = None) -> dict[str, Any]:
    """
    Check the config, and ensure the bucket, on AWS the lock table, and what cloud pipelines share.

    .. code-block:: yaml

        infralib-backend:
          infralib.backend: []
    """
    return _converge(name, account, admin_commands.backend)


def applied(name: str, steps: str | list[str] | None = None, account: str | None = None) -> dict[str, Any]:
    """
    Ensure that the steps are applied, as by ``infralib.run``. A plan that waits fails this, and gives its id.

    .. code-block:: yaml

        infralib-network:
          infralib.applied:
            - steps: [net]
    """
    return _converge(
        name, account, lambda one, test: Engine(one, test).converge("run", salt_calls.names(steps))
    )


def bootstrapped(name: str, account: str | None = None) -> dict[str, Any]:
    """
    Ensure all that ``infralib.bootstrap`` makes.

    .. code-block:: yaml

        infralib-bootstrap:
          infralib.bootstrapped: []
    """
    return _converge(name, account, lifecycle_commands.bootstrap)


def service_account_present(name: str, account: str | None = None) -> dict[str, Any]:
    """
    Ensure the CI/CD identity, with its key in SSM or Secret Manager.

    .. code-block:: yaml

        infralib-ci:
          infralib.service_account_present: []
    """
    return _converge(name, account, lifecycle_commands.service_account)
