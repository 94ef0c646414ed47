"""Builds the command lines of the system's ssh and scp, and manages the host keys that they trust."""

from __future__ import annotations

import ipaddress
import logging
import shlex
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import filelock

from saltext_estate.core.errors import EstateError
from saltext_estate.nodegrid.config import Endpoint, ProxyConfig
from saltext_estate.nodegrid.errors import HostKeyError

from .terminal import require_program

log = logging.getLogger(__name__)

_PACKAGE = "openssh-client"
_STRICT_HOST_KEY_CHECKING = {"accept-new": "accept-new", "strict": "yes", "ignore": "no"}


class PasswordOnlyConfig(ProxyConfig):
    """A configuration that offers the device no key, so that a login proves the password."""

    @classmethod
    def from_config(cls, config: ProxyConfig) -> ProxyConfig:
        """Return a copy of ``config`` that logs in by password only."""
        return cls.model_construct(**dict(config))

    @property
    def connection_options(self) -> tuple[object, ...]:
        """
        Return options that differ from those of a login by key.

        Refused logins are stored by these options, and a refused password must not stop the key being tried.
        """
        return (*super().connection_options, "password") if self.key_file else super().connection_options


def _common_options(config: ProxyConfig, timeout: float) -> list[str]:
    """Return the options that apply to the device and to a jump host."""
    options = {
        "StrictHostKeyChecking": _STRICT_HOST_KEY_CHECKING[config.host_keys],
        "ConnectTimeout": max(1, round(timeout)),
        "LogLevel": "ERROR",  # also hides the device's banner, which could pass for a question
        "ServerAliveInterval": 5,
        "ServerAliveCountMax": 3,
        "ClearAllForwardings": "yes",
        "ForwardAgent": "no",
    }
    if config.host_keys == "ignore":
        options |= {"UserKnownHostsFile": "/dev/null", "GlobalKnownHostsFile": "/dev/null"}
    elif config.known_hosts:
        options["UserKnownHostsFile"] = f'"{Path(config.known_hosts).expanduser()}"'
    argv = ["-F", str(Path(config.ssh_config).expanduser())] if config.ssh_config else []
    if config.key_file:
        argv += ["-i", str(Path(config.key_file).expanduser())]
    return argv + [f"-o{name}={value}" for name, value in options.items()]


def _device_options(config: ProxyConfig, endpoint: Endpoint, timeout: float) -> list[str]:
    argv = _common_options(config, timeout)
    # Over a shared master connection, the login that tests an access change would prove nothing.
    argv += ["-oControlPath=none", "-oNumberOfPasswordPrompts=1", "-oBatchMode=no"]
    argv.append(f"-oUser={config.username}")
    if endpoint.port:
        argv.append(f"-oPort={endpoint.port}")
    if config.key_file:
        argv.append("-oIdentitiesOnly=yes")
    if isinstance(config, PasswordOnlyConfig):
        argv.append("-oPreferredAuthentications=keyboard-interactive,password")
    if config.jump_host:
        # Unlike ProxyJump, this passes our options on, and never asks for a password that we might answer.
        jump_argv = [require_program("ssh", _PACKAGE), *_common_options(config, timeout)]
        jump_argv += ["-oBatchMode=yes", "-W", "[%h]:%p", f"ssh://{config.jump_host}"]
        argv.append(f"-oProxyCommand={shlex.join(jump_argv)}")
    return argv


def shell_argv(config: ProxyConfig, endpoint: Endpoint, timeout: float) -> list[str]:
    """Return the ssh command for an interactive login at ``endpoint``."""
    options = _device_options(config, endpoint, timeout)
    return [require_program("ssh", _PACKAGE), *options, "-tt", "-oEscapeChar=none", "--", endpoint.host]


def copy_argv(config: ProxyConfig, endpoint: Endpoint, source: Path, target: str) -> list[str]:
    """Return the scp command that copies the local file ``source`` to ``target`` on the device."""
    host = f"[{endpoint.host}]" if ":" in endpoint.host else endpoint.host
    options = _device_options(config, endpoint, config.timeouts.connect)
    return [require_program("scp", _PACKAGE), *options, "--", str(source.absolute()), f"{host}:{target}"]


def _run_locally(*argv: str) -> subprocess.CompletedProcess[str]:
    """Run an OpenSSH program that only uses local files, and return its result whatever its exit status."""
    command = [require_program(argv[0], _PACKAGE), *argv[1:]]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=30, stdin=subprocess.DEVNULL)
    except subprocess.TimeoutExpired as error:
        raise EstateError(f"{argv[0]} did not finish reading its own files within 30 s.") from error


def effective_settings(config: ProxyConfig, endpoint: Endpoint) -> dict[str, str]:
    """Return the settings that ssh would use for ``endpoint``, with its configuration files applied."""
    result = _run_locally("ssh", "-G", *_device_options(config, endpoint, 1), "--", endpoint.host)
    if result.returncode:
        raise EstateError(f"ssh refuses its configuration: {result.stderr.strip()}")
    return dict(line.partition(" ")[::2] for line in result.stdout.splitlines())


def is_forwarded(settings: dict[str, str]) -> bool:
    """Return whether these ``effective_settings`` reach the device through a jump host or another proxy."""
    return "proxycommand" in settings or "proxyjump" in settings


def canonical_address(text: str) -> str | None:
    """Return the standard spelling of an IP address, or None if ``text`` is not an address."""
    with suppress(ValueError):
        return str(ipaddress.ip_address(text.partition("%")[0]))
    return None


def resolve_addresses(config: ProxyConfig, endpoint: Endpoint) -> set[str]:
    """Return the IP addresses that ssh would connect to. Empty for a name that is not resolved here."""
    settings = effective_settings(config, endpoint)
    hosts = [settings["hostname"]]
    if not canonical_address(hosts[0]) and not is_forwarded(settings):
        with suppress(OSError, UnicodeError):
            hosts = [str(answer[4][0]) for answer in socket.getaddrinfo(hosts[0], None)]
    return set(filter(None, map(canonical_address, hosts)))


class _KnownHost:
    """An endpoint's name in the known_hosts files, and those files. ssh writes to the first of them."""

    def __init__(self, config: ProxyConfig, endpoint: Endpoint) -> None:
        settings = effective_settings(config, endpoint)
        host = settings["hostname"]
        port = settings["port"]
        self.name = settings.get("hostkeyalias") or (host if port == "22" else f"[{host}]:{port}")
        user_files = [config.known_hosts] if config.known_hosts else settings["userknownhostsfile"].split()
        self.files = [
            Path(file).expanduser() for file in user_files + settings["globalknownhostsfile"].split()
        ]

    def read_keys(self) -> set[str]:
        outputs = [_run_locally("ssh-keygen", "-F", self.name, "-f", str(file)).stdout for file in self.files]
        entries = [line.split() for line in "".join(outputs).splitlines() if not line.startswith(("#", "@"))]
        return {" ".join(words[1:3]) for words in entries}


def copy_host_key(config: ProxyConfig, old: Endpoint, new: Endpoint) -> None:
    """
    Add the old address's host key to known_hosts under the new address.

    Otherwise ``strict`` would refuse the device after its move, and ``accept-new`` would give the
    password to whichever machine answers there.
    """
    if config.host_keys == "ignore" or old.address == new.address:
        return
    target = _KnownHost(config, new)
    old_keys = _KnownHost(config, old).read_keys()
    new_keys = target.read_keys()
    if old_keys and new_keys and not old_keys & new_keys:
        raise HostKeyError(
            f"{new} and {old} have different host keys on file, so they may be two machines. "
            f"Remove proxy:previous, or the stale key: ssh-keygen -R '{target.name}' -f {target.files[0]}"
        )
    if old_keys and not new_keys:
        log.debug("%s: copying the host key of %s in %s", new, old, target.files[0])
        try:
            # One append, as ssh does it: replacing the file would lose what another proxy adds meanwhile.
            with target.files[0].open("a") as file:
                file.write("\n" + "".join(f"{target.name} {key}\n" for key in sorted(old_keys)))
        except OSError as error:
            raise HostKeyError(
                f"{target.files[0]} cannot be written ({error.strerror}). Add the host key of {new} to it."
            ) from error


def forget_host_key(config: ProxyConfig, endpoint: Endpoint) -> None:
    """Remove the endpoint's host key, under ``accept-new`` only. With ``strict``, the operator does that."""
    if config.host_keys != "accept-new":
        return
    known_host = _KnownHost(config, endpoint)
    if not known_host.read_keys():
        return
    log.debug("%s: removing its host key from %s", endpoint, known_host.files[0])
    try:
        # ssh-keygen replaces the file, so of two at once, one would bring the other's key back.
        with filelock.FileLock(f"{known_host.files[0]}.lock", timeout=60):
            details = _run_locally("ssh-keygen", "-R", known_host.name, "-f", str(known_host.files[0])).stderr
    except OSError as error:  # the lock's timeout is an OSError too
        details = str(error)
    if known_host.read_keys():
        message = (
            f"{endpoint}: its old host key is still on file. Remove {known_host.name} by hand. {details}"
        )
        raise HostKeyError(message.strip())
