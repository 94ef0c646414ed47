"""Argument lists for the system's ssh and scp, and the host keys that they trust."""

from __future__ import annotations

import ipaddress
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

_PACKAGE = "openssh-client"
_CHECKING = {"accept-new": "accept-new", "strict": "yes", "ignore": "no"}


class PasswordOnlyConfig(ProxyConfig):
    """Offers the device no key, so that a login proves the password."""

    @classmethod
    def from_config(cls, config: ProxyConfig) -> ProxyConfig:
        return cls.model_construct(**dict(config))

    @property
    def connection_options(self) -> tuple[object, ...]:
        # Refusals are remembered by route, and that of a password must not keep the key from being tried.
        return (*super().connection_options, "password") if self.key_file else super().connection_options


def _shared(config: ProxyConfig, timeout: float) -> list[str]:
    """The options that also govern a jump host."""
    options = {
        "StrictHostKeyChecking": _CHECKING[config.host_keys],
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


def _options(config: ProxyConfig, endpoint: Endpoint, timeout: float) -> list[str]:
    # A shared master connection would turn the probe of a fresh login into no login at all.
    argv = [*_shared(config, timeout), "-oControlPath=none", "-oNumberOfPasswordPrompts=1", "-oBatchMode=no"]
    argv.append(f"-oUser={config.username}")
    if endpoint.port:
        argv.append(f"-oPort={endpoint.port}")
    if config.key_file:
        argv.append("-oIdentitiesOnly=yes")
    if isinstance(config, PasswordOnlyConfig):
        argv.append("-oPreferredAuthentications=keyboard-interactive,password")
    if config.jump_host:
        # Unlike ProxyJump, this passes our options on, and never asks for a password that we might answer.
        jump = [
            require_program("ssh", _PACKAGE),
            *_shared(config, timeout),
            "-oBatchMode=yes",
            "-W",
            "[%h]:%p",
        ]
        argv.append(f"-oProxyCommand={shlex.join([*jump, f'ssh://{config.jump_host}'])}")
    return argv


def shell_argv(config: ProxyConfig, endpoint: Endpoint, timeout: float) -> list[str]:
    options = _options(config, endpoint, timeout)
    return [require_program("ssh", _PACKAGE), *options, "-tt", "-oEscapeChar=none", "--", endpoint.host]


def copy_argv(config: ProxyConfig, endpoint: Endpoint, source: Path, target: str) -> list[str]:
    host = f"[{endpoint.host}]" if ":" in endpoint.host else endpoint.host
    options = _options(config, endpoint, config.timeouts.connect)
    return [require_program("scp", _PACKAGE), *options, "--", str(source.absolute()), f"{host}:{target}"]


def _run(*argv: str) -> subprocess.CompletedProcess[str]:
    command = [require_program(argv[0], _PACKAGE), *argv[1:]]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=30, stdin=subprocess.DEVNULL)
    except subprocess.TimeoutExpired:
        raise EstateError(f"{argv[0]} did not finish reading its own files within 30 s.") from None


def effective_settings(config: ProxyConfig, endpoint: Endpoint) -> dict[str, str]:
    """ssh's settings for the endpoint, after its configuration files have had their say."""
    done = _run("ssh", "-G", *_options(config, endpoint, 1), "--", endpoint.host)
    if done.returncode:
        raise EstateError(f"ssh refuses its configuration: {done.stderr.strip()}")
    return dict(line.partition(" ")[::2] for line in done.stdout.splitlines())


def canonical_address(text: str) -> str | None:
    """Return the one spelling of an IP address, or None if ``text`` is not one."""
    with suppress(ValueError):
        return str(ipaddress.ip_address(text.partition("%")[0]))
    return None


def resolve_addresses(config: ProxyConfig, endpoint: Endpoint) -> set[str]:
    """Return the IP addresses that ssh would connect to. Empty for a name that is not resolved here."""
    settings = effective_settings(config, endpoint)
    hosts = [settings["hostname"]]
    is_forwarded = "proxycommand" in settings or "proxyjump" in settings
    if not canonical_address(hosts[0]) and not is_forwarded:
        with suppress(OSError, UnicodeError):
            hosts = [str(answer[4][0]) for answer in socket.getaddrinfo(hosts[0], None)]
    return set(filter(None, map(canonical_address, hosts)))


class _KnownHost:
    def __init__(self, config: ProxyConfig, endpoint: Endpoint) -> None:
        settings = effective_settings(config, endpoint)
        host, port = settings["hostname"], settings["port"]
        self.name = settings.get("hostkeyalias") or (host if port == "22" else f"[{host}]:{port}")
        own = [config.known_hosts] if config.known_hosts else settings["userknownhostsfile"].split()
        self.files = [Path(file).expanduser() for file in own + settings["globalknownhostsfile"].split()]

    def keys(self) -> set[str]:
        found = [_run("ssh-keygen", "-F", self.name, "-f", str(file)).stdout for file in self.files]
        lines = [line.split() for line in "".join(found).splitlines() if not line.startswith(("#", "@"))]
        return {" ".join(words[1:3]) for words in lines}


def copy_host_key(config: ProxyConfig, old: Endpoint, new: Endpoint) -> None:
    """
    Expect the old address's host key at the new one.

    Otherwise ``strict`` would refuse the device after its move, and ``accept-new`` would give the
    password to whichever machine answers there.
    """
    if config.host_keys == "ignore" or old.address == new.address:
        return
    target = _KnownHost(config, new)
    keys, present = _KnownHost(config, old).keys(), target.keys()
    if keys and present and not keys & present:
        raise HostKeyError(
            f"{new} and {old} have different host keys on file, so they may be two machines. "
            f"Remove proxy:previous, or the stale key: ssh-keygen -R '{target.name}' -f {target.files[0]}"
        )
    if keys and not present:
        try:
            # One append, as ssh does it: replacing the file would lose what another proxy adds meanwhile.
            with target.files[0].open("a") as file:
                file.write("\n" + "".join(f"{target.name} {key}\n" for key in sorted(keys)))
        except OSError as err:
            raise HostKeyError(
                f"{target.files[0]} cannot be written ({err.strerror}). Add the host key of {new} to it."
            ) from None


def forget_host_key(config: ProxyConfig, endpoint: Endpoint) -> None:
    """Under ``accept-new`` only: with ``strict``, the operator says which keys are good."""
    if config.host_keys != "accept-new":
        return
    known = _KnownHost(config, endpoint)
    if not known.keys():
        return
    try:
        # ssh-keygen replaces the file, so of two at once, one would bring the other's key back.
        with filelock.FileLock(f"{known.files[0]}.lock", timeout=60):
            said = _run("ssh-keygen", "-R", known.name, "-f", str(known.files[0])).stderr
    except OSError as err:  # a timeout is one too
        said = str(err)
    if known.keys():
        raise HostKeyError(
            f"{endpoint}: its old host key is still on file. Remove {known.name} by hand. {said}".strip()
        )
