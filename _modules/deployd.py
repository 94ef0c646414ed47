"""
The monky-deployd pull agent on a Debian or Ubuntu host. The minion must run as root.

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
    from saltext_estate.deployd.config import release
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


def _host() -> Host:
    return Host.of(
        pillar_loader.render_pillar(__opts__, __grains__, __opts__["id"]), __opts__, __salt__.value()
    )


def _status(host: Host) -> dict[str, Any]:
    """Return the status. A template's ``pillar.get`` must see the fresh pillar, or it would seem held."""
    host.functions = salt.loader.minion_mods({**__opts__, "pillar": host.pillar}, utils=__utils__.value())
    return host.status()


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
        return _status(_host())


def tick(test: bool = False) -> dict[str, Any]:
    """
    Run the agent once, after any tick that is under way, and return ``status``. ``test`` is refused.

    CLI Example:

    .. code-block:: bash

        salt env-qa-02 deployd.tick
    """
    with as_salt_error():
        if test:
            raise InputError("A tick has no dry run, so none was started. Remove test=True to run it.")
        host = _host()
        service.tick(host.running_agent())
        return _status(host)


def logs(lines: int = 50, since: str | None = None) -> str:
    """
    Return the end of the agent's journal, with secrets masked. ``since`` is journalctl's.

    CLI Example:

    .. code-block:: bash

        salt env-qa-02 deployd.logs lines=200 since=-1h
    """
    with as_salt_error():
        return service.logs(_host().running_agent(), lines, since)


def fetch(version: str | None = None) -> str:
    """
    Download and verify the pinned release, or ``version``, and return its path in the minion's cache.

    The token needs GitLab's ``read_package_registry``.

    CLI Example:

    .. code-block:: bash

        salt 'env-*' deployd.fetch
    """
    with as_salt_error():
        host = _host()
        wanted = (
            host.wanted.version if version is None else validation.parse_argument("version", release, version)
        )
        return str(host.packages.fetch(wanted))


def doctor() -> dict[str, Any]:
    """
    Return ``problems``, each with its ``check``, ``problem`` and ``fix``. Any problem fails the job.

    CLI Example:

    .. code-block:: bash

        salt 'env-*' deployd.doctor
    """
    with as_salt_error():
        return _doctor.examine(_host())


def settings() -> dict[str, Any]:
    """
    Return the values that the formula places, and the ``config`` that pillar declares, with secrets masked.

    CLI Example:

    .. code-block:: bash

        salt env-qa-02 deployd.settings
    """
    return formula.settings(Host.of(__pillar__.value(), __opts__, __salt__.value()))


def rollout_step(step: str, wait: float = 900, given: dict[str, Any] | None = None) -> dict[str, Any]:
    """
    Do this host's part of a step of ``salt-run deployd.rollout``. Only ``survey`` is of use by hand.

    CLI Example:

    .. code-block:: bash

        salt env-qa-02 deployd.rollout_step survey
    """
    with as_salt_error():
        return upgrade.step(_host(), step, wait, given or {})
