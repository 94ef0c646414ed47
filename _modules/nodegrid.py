"""
Manage a ZPE Nodegrid through its proxy minion, or without one through the runner ``nodegrid.call``.

A failure raises, so ``salt`` exits non-zero. A secret in an argument reaches Salt's job cache:
pass an ``sdb://`` address instead. Reading needs only a login, changing needs the account's
``configure_system`` permission, and the shell and file functions need ``shell_access``.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import saltext_estate

with saltext_estate.ImportGuard(__file__, extra="nodegrid") as _imports:
    from saltext_estate.core.config import validation
    from saltext_estate.core.errors import InputError, as_salt_error
    from saltext_estate.nodegrid.api import Nodegrid
    from saltext_estate.nodegrid.console import logs, outlets, runs
    from saltext_estate.nodegrid.console.ports import list_ports
    from saltext_estate.nodegrid.console.request import ConsoleRequest
    from saltext_estate.nodegrid.console.sessions import list_sessions, terminate
    from saltext_estate.nodegrid.fleet.tasks import thread_context

__opts__: dict[str, Any]
__pillar__: Any
__proxy__: dict[str, Any]
__salt__: Any

__proxyenabled__ = ["nodegrid"]


def __virtual__() -> str | tuple[bool, str]:
    if (__opts__.get("proxy") or {}).get("proxytype") != "nodegrid":
        return False, "The nodegrid functions run on a proxy minion whose proxytype is nodegrid."
    return _imports.virtual()


@contextmanager
def _device(kwargs: dict[str, Any] | None = None) -> Iterator[Nodegrid]:
    """
    Yield this job's device, and turn the library's errors into Salt's.

    A function that changes something and has no dry run passes its ``kwargs``. Unknown ones are ignored, as
    the vendor does, but ``test=True`` is refused.
    """
    with as_salt_error():
        if kwargs and kwargs.get("test"):
            raise InputError("This function has no dry run, so it did nothing. Remove test=True to run it.")
        # Under nodegrid.call, the runner's thread has the device. Otherwise the proxy module builds it.
        # A dunder always refers to the loader that is running, so that module is given the values.
        yield thread_context.device or __proxy__["nodegrid.device"](__pillar__.value(), __salt__.value())


def _parse_flag(name: str, value: Any) -> bool:
    return validation.parse_argument(name, validation.parse_flag, value)


def ping(retries: int = 5, wait_secs: float = 2, **kwargs: Any) -> bool:
    """
    Return whether the CLI answers. A refused password gives ``False`` at once, and the log says why.

    CLI Example:

    .. code-block:: bash

        salt 'con-*' nodegrid.ping
    """
    with _device() as device:
        return device.ping(retries, wait_secs)


def ping_icmp(retries: int = 5, wait_secs: float = 2, **kwargs: Any) -> bool:
    """
    Return whether the device answers an ICMP echo from the proxy's host.

    CLI Example:

    .. code-block:: bash

        salt 'con-*' nodegrid.ping_icmp retries=30
    """
    with _device() as device:
        return device.ping_icmp(retries, wait_secs)


def reconnect() -> bool:
    """
    Log in again and renew the grains, giving a refused password one more try.

    CLI Example:

    .. code-block:: bash

        salt 'con-*' nodegrid.reconnect
    """
    with _device() as device:
        return device.reconnect()


def get_system_about(raw: bool = False) -> dict[str, str] | list[dict[str, str]]:
    """
    Return ``/system/about`` as a mapping or, with ``raw``, as ``cli`` would.

    CLI Example:

    .. code-block:: bash

        salt 'con-*' nodegrid.get_system_about
    """
    with _device() as device:
        return device.get_system_about(raw)


def check_version(desired_version: str) -> tuple[bool, str] | bool:
    """
    Return ``[matches, current version]``, or a bare ``False`` if the version cannot be read.

    CLI Example:

    .. code-block:: bash

        salt 'con-*' nodegrid.check_version 5.8.2
    """
    with _device() as device:
        return device.check_version(desired_version)


def show(path: str) -> dict[str, str] | list[dict[str, str]]:
    """
    Return the page at ``path`` as a mapping, or a table as a list of rows. Secrets are masked.

    CLI Example:

    .. code-block:: bash

        salt 'con-*' nodegrid.show /settings/devices
    """
    with _device() as device:
        return device.show(path)


def get_settings(path: str = "/settings") -> dict[str, dict[str, str]]:
    """
    Return the settings under ``path`` as path, field and value. Secrets are masked.

    CLI Example:

    .. code-block:: bash

        salt 'con-*' nodegrid.get_settings /settings/date_and_time
    """
    with _device() as device:
        return device.get_settings(path)


def export_settings(path: str, **kwargs: Any) -> str:
    """
    Return the export of ``path`` as text. Options may follow the path; ``--plain-password`` shows secrets.

    CLI Example:

    .. code-block:: bash

        salt 'con-*' nodegrid.export_settings /settings/system_preferences
    """
    with _device() as device:
        return device.export_settings(path)


def cli(
    command: str, raw: bool = False, ignore_errors: bool = False, **kwargs: Any
) -> list[dict[str, Any]] | str:
    """
    Run CLI lines, starting at ``/``, and return a ``{command, output}`` for each.

    The first error stops the run and reverts what was staged, unless ``ignore_errors``.
    ``raw`` returns the whole exchange as one text. Nothing is committed for you.

    CLI Example:

    .. code-block:: bash

        salt 'con-*' nodegrid.cli "show /settings/license"
    """
    with _device(kwargs) as device:
        return device.cli(command, raw, ignore_errors)


def cli_file(
    file: str, saltenv: str = "base", ignore_errors: bool = False, **kwargs: Any
) -> list[dict[str, Any]] | None:
    """
    Run the lines of a ``salt://`` file as ``cli`` does. An empty file returns nothing.

    CLI Example:

    .. code-block:: bash

        salt 'con-*' nodegrid.cli_file salt://cli/banner.cli
    """
    with _device(kwargs) as device:
        return device.cli_file(file, saltenv, ignore_errors)


def cli_shell(command: str, ignore_errors: bool = False) -> list[dict[str, Any]]:
    """
    Run lines in the device's shell. The first entry of the result is the output of opening the shell.

    An exit status other than 0 fails the call. With ``ignore_errors`` it is the entry's ``status``.

    CLI Example:

    .. code-block:: bash

        salt 'con-*' nodegrid.cli_shell "ls /var/sw"
    """
    with _device() as device:
        return device.cli_shell(command, ignore_errors)


def cli_root_shell(command: str, ignore_errors: bool = False) -> list[dict[str, Any]]:
    """
    Run lines in the device's shell as root, like ``cli_shell``. Needs ``sudo_permission``.

    CLI Example:

    .. code-block:: bash

        salt 'con-*' nodegrid.cli_root_shell whoami
    """
    with _device() as device:
        return device.cli_root_shell(command, ignore_errors)


def import_settings(command: str, test: bool = False, **kwargs: Any) -> dict[str, Any] | bool:
    """
    Apply lines in the format of ``export_settings`` and return ``True``.

    They get the transaction, lock-out protection and read-back of the states.
    A line that cannot be applied fails the call. If a masked value was kept, and with ``test``,
    the return is ``changes``, ``comment`` and ``warnings`` instead.

    CLI Example:

    .. code-block:: bash

        salt 'con-*' nodegrid.import_settings "/settings/system_preferences idle_timeout=3600"
    """
    with _device() as device:
        return device.import_settings(command, _parse_flag("test", test))


def import_settings_file(
    file: str, saltenv: str = "base", test: bool = False, **kwargs: Any
) -> dict[str, Any] | bool | None:
    """
    Apply a ``salt://`` file as ``import_settings`` does. An empty file returns nothing.

    CLI Example:

    .. code-block:: bash

        salt 'con-*' nodegrid.import_settings_file salt://cli/import.cli
    """
    with _device() as device:
        return device.import_settings_file(file, saltenv, _parse_flag("test", test))


def set_settings(
    path: str, values: Any = None, values_pillar: str | None = None, prune: bool = False, test: bool = False
) -> dict[str, Any]:
    """
    Set the fields of the page, or the items of the list, at ``path``.

    The arguments are those of the ``nodegrid.managed`` state. Returns ``changes``, ``comment`` and
    ``warnings``.

    CLI Example:

    .. code-block:: bash

        salt 'con-*' nodegrid.set_settings /settings/date_and_time '{zone: utc}' test=True
    """
    with _device() as device:
        return device.set_settings(path, values, values_pillar, prune, _parse_flag("test", test)).to_salt()


def delete(path: str, match: dict[str, Any] | None = None, test: bool = False) -> dict[str, Any]:
    """
    Delete the list item at ``path``, or the items that ``match``, as the ``nodegrid.absent`` state does.

    CLI Example:

    .. code-block:: bash

        salt 'con-*' nodegrid.delete /settings/local_accounts/guest test=True
    """
    with _device() as device:
        return device.delete(path, match, _parse_flag("test", test)).to_salt()


def configure(test: bool = False) -> dict[str, Any]:
    """
    Apply all the settings in pillar, as the ``nodegrid.configured`` state does.

    What has left pillar stays, with a warning: only the apply of a saved plan removes it.

    CLI Example:

    .. code-block:: bash

        salt 'con-*' nodegrid.configure test=True
    """
    with _device() as device:
        return device.configure(_parse_flag("test", test)).to_salt()


def set_licenses(key: str | None = None, key_pillar: str | None = None, test: bool = False) -> dict[str, Any]:
    """
    Install one licence key or all of those in pillar, as the ``nodegrid.licensed`` state does.

    CLI Example:

    .. code-block:: bash

        salt 'con-*' nodegrid.set_licenses test=True
    """
    with _device() as device:
        return device.set_licenses(key, key_pillar, _parse_flag("test", test)).to_salt()


def add_license(lic_key: str) -> bool:
    """
    Install a licence key. It is not an error if the key is already installed.

    CLI Example:

    .. code-block:: bash

        salt 'con-*' nodegrid.add_license sdb://vault/consoles/docker-licence
    """
    with _device() as device:
        return device.add_license(lic_key)


def save_settings(
    destination: str | None = None,
    filename: str | None = None,
    url: str | None = None,
    username: str | None = None,
    password: str | None = None,
    absolute_name: bool = False,
    **kwargs: Any,
) -> bool:
    """
    Have the device write a backup.

    ``destination`` is ``local_system``, with ``filename``, or ``remote_server``, with ``url``,
    ``username`` and ``password``. ``absolute_name`` takes the URL's path as absolute.

    CLI Example:

    .. code-block:: bash

        salt 'con-*' nodegrid.save_settings destination=local_system filename=backup.cfg
    """
    with _device(kwargs) as device:
        return device.save_settings(
            destination=destination,
            filename=filename,
            url=url,
            username=username,
            password=password,
            absolute_name=absolute_name,
        )


def apply_settings(
    from_destination: str | None = None,
    filename: str | None = None,
    url: str | None = None,
    username: str | None = None,
    password: str | None = None,
    absolute_name: bool = False,
    destination: str | None = None,
    **kwargs: Any,
) -> bool:
    """
    Have the device restore a backup. No transaction protects this, and the device may reboot.

    The arguments are those of ``save_settings``. ``destination`` is an alias of ``from_destination``.

    CLI Example:

    .. code-block:: bash

        salt 'con-*' nodegrid.apply_settings from_destination=local_system filename=backup.cfg
    """
    with _device(kwargs) as device:
        return device.apply_settings(
            from_destination=from_destination,
            destination=destination,
            filename=filename,
            url=url,
            username=username,
            password=password,
            absolute_name=absolute_name,
        )


def software_upgrade(
    image_location: str | None = None,
    filename: str | None = None,
    url: str | None = None,
    username: str | None = None,
    password: str | None = None,
    absolute_name: bool = False,
    format_partitions_before_upgrade: bool = False,
    force_boot_mode: bool = False,
    if_downgrading: str | None = None,
    wait: bool = True,
    retries: int = 150,
    wait_secs: float = 5,
    destination: str | None = None,
    **kwargs: Any,
) -> bool:
    """
    Install a firmware image, wait for the reboot, and check the version against the image's name.

    The image is named as in ``save_settings``; ``destination`` is an alias of ``image_location``.
    The wait ends after ``retries * (wait_secs + 1)`` seconds. If the unit is wiped, its new host
    key is accepted (under ``accept-new``) and its password is set again.

    CLI Example:

    .. code-block:: bash

        salt 'con-*' nodegrid.software_upgrade image_location=local_system filename=Nodegrid_v5.8.2.iso
    """
    with _device(kwargs) as device:
        return device.software_upgrade(
            wait,
            retries,
            wait_secs,
            image_location=image_location,
            destination=destination,
            filename=filename,
            url=url,
            username=username,
            password=password,
            absolute_name=absolute_name,
            format_partitions_before_upgrade=format_partitions_before_upgrade,
            force_boot_mode=force_boot_mode,
            if_downgrading=if_downgrading,
        )


def set_firmware(stage_only: bool = False, unattended: bool = False, test: bool = False) -> dict[str, Any]:
    """
    Install pillar ``nodegrid:firmware``: check, stage, reboot, and verify the version and the settings.

    ``stage_only`` stops after the copy. With ``unattended``, as in a state, the upgrade is held unless
    pillar has ``flash_in_highstate``. The account needs ``shell_access``.

    CLI Example:

    .. code-block:: bash

        salt con-ams-07 nodegrid.set_firmware stage_only=True
    """
    with _device() as device:
        return device.set_firmware(stage_only, unattended, _parse_flag("test", test)).to_salt()


def cp_file(file: str, destination: str, saltenv: str = "base", **kwargs: Any) -> bool:
    """
    Copy a ``salt://`` file into the folder ``destination`` on the device. A failed copy leaves no file.

    CLI Example:

    .. code-block:: bash

        salt 'con-*' nodegrid.cp_file salt://Nodegrid_v5.8.2.iso /var/sw/
    """
    with _device(kwargs) as device:
        return device.cp_file(file, destination, saltenv)


def change_default_password(**kwargs: Any) -> tuple[bool, str]:
    """
    Set ``proxy:password`` on a factory-fresh unit, test it with a login, and return ``[True, message]``.

    CLI Example:

    .. code-block:: bash

        salt 'con-*' nodegrid.change_default_password
    """
    with _device(kwargs) as device:
        return device.change_default_password()


def ports() -> list[dict[str, Any]]:
    """
    Return each port's ``port``, ``name``, ``type``, ``mode``, ``state`` and ``users``.

    Equipment that the unit reaches over the network, such as a PDU, is listed with no ``port``.

    CLI Example:

    .. code-block:: bash

        salt con-ams-07 nodegrid.ports
    """
    with _device() as device:
        return list_ports(device)


def console(
    port: str,
    commands: str | list[str] | None = None,
    steps: list[dict[str, Any]] | None = None,
    prompt: str | None = None,
    timeout: float | None = None,
    open_login: str | None = None,
    ignore_errors: bool = False,
    retry_login: bool = False,
    test: bool = False,
) -> dict[str, Any]:
    """
    Run commands on the equipment at a port, which is given by its name or its physical port.

    ``commands`` is a list, or text with one on each line. The login comes from pillar ``nodegrid:console``,
    whose keys ``prompt``, ``timeout`` and ``open_login`` can be overridden here. The return has a
    ``{command, output}`` for each under ``results``. The equipment's first error stops the run, unless
    ``ignore_errors``. ``steps`` replaces ``commands`` with send-and-expect steps, as for a boot loader.
    ``retry_login`` gives a refused password one more try. The account needs the port's ``session`` right.

    CLI Example:

    .. code-block:: bash

        salt con-ams-07 nodegrid.console rtr1 "show version"
        salt con-ams-07 nodegrid.console ttyS7 '[enable, show running-config]'
    """
    with _device() as device:
        request = ConsoleRequest.parse(
            commands,
            steps=steps,
            prompt=prompt,
            timeout=timeout,
            open_login=open_login,
            ignore_errors=ignore_errors,
            retry_login=retry_login,
            test=test,
        )
        return runs.run_on_port(device, port, request)


def port_log(port: str, lines: int = 100) -> dict[str, Any]:
    """
    Return as ``log`` the last ``lines`` lines that the equipment at a port has printed.

    The port needs ``data_logging``, and the account its ``access_log_audit`` right.

    CLI Example:

    .. code-block:: bash

        salt con-ams-07 nodegrid.port_log rtr1 lines=500
    """
    with _device() as device:
        return logs.read_port_log(device, port, lines)


def events(lines: int = 100) -> list[dict[str, Any]]:
    """
    Return the ``time``, ``id`` and ``text`` of the unit's last ``lines`` events, oldest first.

    CLI Example:

    .. code-block:: bash

        salt con-ams-07 nodegrid.events lines=20
    """
    with _device() as device:
        return logs.read_events(device, lines)


def sessions() -> list[dict[str, str]]:
    """
    Return each open session's ``id``, ``user``, ``source``, ``mode``, ``type``, ``port`` and ``started``.

    CLI Example:

    .. code-block:: bash

        salt con-ams-07 nodegrid.sessions
    """
    with _device() as device:
        return list_sessions(device)


def end_session(session: int | str, test: bool = False) -> dict[str, Any]:
    """
    End the session with this id or, given a port, every console that is open on it.

    The pack's own login is refused. The account needs ``terminate_sessions``.

    CLI Example:

    .. code-block:: bash

        salt con-ams-07 nodegrid.end_session rtr1 test=True
        salt con-ams-07 nodegrid.end_session 4101
    """
    with _device() as device:
        return terminate(device, session, _parse_flag("test", test)).to_salt()


def outlet(port: str, action: str = "status", test: bool = False) -> dict[str, Any]:
    """
    Read or switch the power of the equipment at a port. ``action`` is status, on, off or cycle.

    The return has the ``state`` that the unit shows afterwards. The account needs the port's ``power`` right.

    CLI Example:

    .. code-block:: bash

        salt con-ams-07 nodegrid.outlet rtr1 status
        salt con-ams-07 nodegrid.outlet rtr1 cycle test=True
    """
    with _device() as device:
        return outlets.use_outlet(device, port, action, _parse_flag("test", test))
