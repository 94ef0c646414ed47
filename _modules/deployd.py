"""
Manages the monky-deployd pull agent on a Debian or Ubuntu host. The minion must run as root.

Except for ``settings``, these functions render pillar afresh, so they need no ``saltutil.refresh_pillar``.
"""

from __future__ import annotations

from typing import Any

import salt.loader

import saltext_estate

with saltext_estate.ImportGuard(__file__) as _imports:
    from saltext_estate.core.config import validation
    from saltext_estate.core.errors import InputError, as_salt_error
    from saltext_estate.core.runtime import pillar_loader
    from saltext_estate.deployd import doctor as _doctor
    from saltext_estate.deployd import formula
    from saltext_estate.deployd.agent import service
    from saltext_estate.deployd.config import parse_release
    from saltext_estate.deployd.host import Host
    from saltext_estate.deployd.rollout import upgrade

__grains__: dict[str, Any]
__opts__: dict[str, Any]
__pillar__: Any
__salt__: Any
__utils__: Any


def __virtual__() -> str | tuple[bool, str]:
    if __grains__.get("os_family") != "Debian":
        return False, "deployd is a Debian package, and this minion is not a Debian or Ubuntu host."
    return _imports.virtual()


def _host_with_fresh_pillar() -> Host:
    pillar = pillar_loader.render_pillar(__opts__, __grains__, __opts__["id"])
    return Host.for_job(pillar, __opts__, __salt__.value())


def _status(host: Host) -> dict[str, Any]:
    # A template's pillar.get must see the fresh pillar. Otherwise its output would look like a held change.
    fresh_opts = {**__opts__, "pillar": host.pillar}
    host.salt_functions = salt.loader.minion_mods(fresh_opts, utils=__utils__.value())
    return host.get_status()


def status() -> dict[str, Any]:
    """
    Return the installed ``version``, the ``pinned`` one, whether any change is ``held``, and the health.

    Healthy means that the status command passes, the timer and any proxy are on, and the last tick did
    not fail. Otherwise the job fails, and ``problems`` says why.

    CLI Example:

    .. code-block:: bash

        salt 'env-*' deployd.status
    """
    with as_salt_error():
        return _status(_host_with_fresh_pillar())


def tick(test: bool = False) -> dict[str, Any]:
    """
    Run the agent once, after any tick that is already running, and return what ``status`` does.

    A tick has no dry run, so ``test=True`` is refused.

    CLI Example:

    .. code-block:: bash

        salt env-qa-02 deployd.tick
    """
    with as_salt_error():
        if test:
            raise InputError("A tick has no dry run, so none was started. Remove test=True to run it.")
        host = _host_with_fresh_pillar()
        service.run_tick(host.agent_settings())
        return _status(host)


def logs(lines: int = 50, since: str | None = None) -> str:
    """
    Return the end of the agent's journal, with secrets masked. ``since`` is passed to journalctl.

    CLI Example:

    .. code-block:: bash

        salt env-qa-02 deployd.logs lines=200 since=-1h
    """
    with as_salt_error():
        return service.read_journal(_host_with_fresh_pillar().agent_settings(), lines, since)


def fetch(version: str | None = None) -> str:
    """
    Download and verify the pinned release, or ``version``, and return its path in the minion's cache.

    For GitLab, the token needs the scope ``read_package_registry``.

    CLI Example:

    .. code-block:: bash

        salt 'env-*' deployd.fetch
    """
    with as_salt_error():
        host = _host_with_fresh_pillar()
        if version is None:
            release = host.declared_config.version
        else:
            release = validation.parse_argument("version", parse_release, version)
        return str(host.package_cache.fetch(release))


def doctor() -> dict[str, Any]:
    """
    Find what is wrong with the agent, and say how to fix it. Any problem fails the job.

    Returns ``problems``, each with its ``check``, ``problem`` and ``fix``.

    CLI Example:

    .. code-block:: bash

        salt 'env-*' deployd.doctor
    """
    with as_salt_error():
        return _doctor.diagnose(_host_with_fresh_pillar())


def settings() -> dict[str, Any]:
    """
    Return the values that the SLS files use, and the ``config`` that pillar declares, with secrets masked.

    CLI Example:

    .. code-block:: bash

        salt env-qa-02 deployd.settings
    """
    return formula.sls_settings(Host.for_job(__pillar__.value(), __opts__, __salt__.value()))


def rollout_step(step: str, wait: float = 900, given: dict[str, Any] | None = None) -> dict[str, Any]:
    """
    Run one step of ``salt-run deployd.rollout`` on this host. Only ``survey`` is useful by hand.

    ``wait`` is how many seconds to wait for an earlier step, and ``given`` holds the step's arguments.

    CLI Example:

    .. code-block:: bash

        salt env-qa-02 deployd.rollout_step survey
    """
    with as_salt_error():
        return upgrade.run_step(_host_with_fresh_pillar(), step, wait, given or {})
