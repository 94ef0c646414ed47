"""
The steps of the ``deployd`` formula that Salt's own states cannot do.

Each reads pillar ``deployd`` itself, so no rendered state holds a secret.
Except in ``written``, ``name`` is only a label.
"""

from __future__ import annotations

from typing import Any

import saltext_estate

with saltext_estate.ImportGuard(__file__) as _imports:
    from saltext_estate.core.output.results import state_return
    from saltext_estate.deployd import formula
    from saltext_estate.deployd.agent import identity
    from saltext_estate.deployd.host import Host
    from saltext_estate.deployd.removal import tracking

__env__: str
__opts__: dict[str, Any]
__pillar__: Any
__running__: dict[str, Any]
__salt__: Any


def __virtual__() -> str | tuple[bool, str]:
    if "deployd.settings" not in __salt__:
        return False, __salt__.missing_fun_string("deployd.settings")
    return _imports.virtual()


def _run_state(name: str, step: formula.Step) -> dict[str, Any]:
    host = Host.for_job(__pillar__.value(), __opts__, __salt__.value(), __env__)
    test = bool(__opts__["test"])
    return state_return(name, test, lambda: formula.run_state(host, step, test))


def enrolled(name: str) -> dict[str, Any]:
    """
    Check the pillar, and that the host has its enrolled OpenZiti identity.

    .. code-block:: yaml

        deployd-enrolled:
          deployd.enrolled: []
    """
    return _run_state(name, formula.check_enrolled)


def tracked(name: str) -> dict[str, Any]:
    """
    Record which of the declared accounts, package and units exist, before other states set them up.

    .. code-block:: yaml

        deployd-ownership:
          deployd.tracked: []
    """
    return _run_state(name, tracking.track_installation)


def installed(name: str) -> dict[str, Any]:
    """
    Install the pinned release, as an upgrade or a downgrade. In a wave, install the one last rolled out.

    .. code-block:: yaml

        deployd-package:
          deployd.installed: []
    """
    return _run_state(name, formula.install_package)


def written(name: str) -> dict[str, Any]:
    """
    Write the file ``config``, ``ca``, ``interval`` or ``proxy``. In a wave, write what was last rolled out.

    .. code-block:: yaml

        deployd-config:
          deployd.written:
            - name: config
    """
    return _run_state(name, lambda host, recorder: formula.write_file(host, name, recorder))


def recorded(name: str) -> dict[str, Any]:
    """
    Record what the formula has applied. In a wave, list the changes that are held.

    .. code-block:: yaml

        deployd-record:
          deployd.recorded:
            - require:
              - sls: deployd.config
    """
    return _run_state(name, formula.record_baseline)


def leftovers_removed(name: str, final: bool = False) -> dict[str, Any]:
    """
    Remove the units, ACL entries and files that have left pillar, under a saved plan. Otherwise, warn.

    With ``final``, do the same for grants, packages, users and groups, which no rollback could restore.

    .. code-block:: yaml

        deployd-leftovers:
          deployd.leftovers_removed:
            - require:
              - sls: deployd.config
    """
    return _run_state(name, lambda host, recorder: formula.remove_leftovers(host, recorder, final))


def removed(name: str) -> dict[str, Any]:
    """
    Ensure that the package is not installed.

    .. code-block:: yaml

        deployd-package-removed:
          deployd.removed: []
    """
    return _run_state(name, formula.remove_package)


def identity_readable(name: str) -> dict[str, Any]:
    """
    Ensure that an ACL lets the agent's user read the identity.

    .. code-block:: yaml

        deployd-acl:
          deployd.identity_readable: []
    """
    return _run_state(name, formula.allow_reading)


def identity_revoked(name: str) -> dict[str, Any]:
    """
    Ensure that the agent's user has no entry in the identity's ACL.

    .. code-block:: yaml

        deployd-acl-removed:
          deployd.identity_revoked: []
    """
    return _run_state(name, lambda host, recorder: identity.revoke_reading(host.effective_config, recorder))


def granted(name: str) -> dict[str, Any]:
    """
    Ensure that ``bootstrap_grant`` has been delivered once. It is never delivered again.

    .. code-block:: yaml

        deployd-grant:
          deployd.granted: []
    """
    return _run_state(name, formula.deliver_grant)


def ticked(name: str) -> dict[str, Any]:
    """
    Run a tick if a watched state has changed, or if an earlier run was interrupted before its tick.

    .. code-block:: yaml

        deployd-tick:
          deployd.ticked:
            - watch:
              - deployd: deployd-grant
    """
    return _run_state(name, lambda host, recorder: formula.tick_if_due(host, recorder, __running__))


def healthy(name: str) -> dict[str, Any]:
    """
    Fail unless ``deployd.status`` passes. A dry run skips this if earlier states would change the agent.

    .. code-block:: yaml

        deployd-health:
          deployd.healthy: []
    """
    return _run_state(name, lambda host, recorder: formula.check_health(host, recorder, __running__))


def mod_watch(name: str, sfun: str, **kwargs: Any) -> dict[str, Any]:
    """Run a tick when a state that ``ticked`` watches has changed. Any other state just runs again."""
    return _run_state(name, formula.run_tick) if sfun == "ticked" else globals()[sfun](name)
