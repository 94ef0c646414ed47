"""
Ensures an Infralib account's backend and steps, as pillar ``infralib`` describes them.

``name`` is only a label. ``account`` selects one of ``infralib:accounts``.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import saltext_estate

with saltext_estate.ImportGuard(__file__) as _imports:
    from saltext_estate.core.output.results import state_return
    from saltext_estate.infralib import salt_calls
    from saltext_estate.infralib.account import Account
    from saltext_estate.infralib.commands import admin_commands, lifecycle_commands
    from saltext_estate.infralib.engine.plan_apply import Engine

__env__: str
__opts__: dict[str, Any]
__pillar__: Any
__salt__: Any


def __virtual__() -> str | tuple[bool, str]:
    if "infralib.run" not in __salt__:
        return False, __salt__.missing_fun_string("infralib.run")
    return _imports.virtual()


def _run_state(
    name: str, account_name: str | None, command: Callable[[Account, bool], dict[str, Any]]
) -> dict[str, Any]:
    """Call ``command(account, test)``, and convert its masked result to a state's return."""
    account = Account(__pillar__.value(), account_name, __opts__, __salt__.value(), __env__)
    test = bool(__opts__["test"])
    return state_return(
        name,
        test,
        lambda: salt_calls.to_state_result(salt_calls.run_masked(account, lambda: command(account, test))),
    )


def backend(name: str, account: str | None = None) -> dict[str, Any]:
    """
    Check the config, and ensure the bucket, on AWS the lock table, and what cloud pipelines share.

    .. code-block:: yaml

        infralib-backend:
          infralib.backend: []
    """
    return _run_state(name, account, admin_commands.ensure_backend)


def applied(name: str, steps: str | list[str] | None = None, account: str | None = None) -> dict[str, Any]:
    """
    Ensure that the steps are applied, as by ``infralib.run``.

    The state fails while a plan waits for approval, and its comment gives the id.

    .. code-block:: yaml

        infralib-network:
          infralib.applied:
            - steps: [net]
    """
    return _run_state(
        name,
        account,
        lambda selected, test: Engine(selected, test).converge("run", salt_calls.parse_step_names(steps)),
    )


def bootstrapped(name: str, account: str | None = None) -> dict[str, Any]:
    """
    Ensure the shared resources and the stored config, as by ``infralib.bootstrap``.

    .. code-block:: yaml

        infralib-bootstrap:
          infralib.bootstrapped: []
    """
    return _run_state(name, account, lifecycle_commands.bootstrap)


def service_account_present(
    name: str, account: str | None = None, trust_role: str | None = None, remove_user: bool = False
) -> dict[str, Any]:
    """
    Ensure the CI/CD identity, with its key in SSM or Secret Manager, or for a ``trust_role`` to use.

    .. code-block:: yaml

        infralib-ci:
          infralib.service_account_present: []
    """

    def ensure(selected: Account, test: bool) -> dict[str, Any]:
        options = lifecycle_commands.parse_identity_options(trust_role, False, remove_user)
        return lifecycle_commands.ensure_service_account(selected, options, test)

    return _run_state(name, account, ensure)
