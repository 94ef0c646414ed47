"""The deployd lab: a master, a package registry, three enrolled hosts and the pillar of a rollout."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from estate_lab import PrintLine
from estate_lab.deployd import package, tenancy
from estate_lab.deployd.registry import Registry
from estate_lab.hosts import image
from estate_lab.hosts.host import Host
from estate_lab.site import Site, write_yaml
from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import commands

from .story import run_and_show

NAMES = ("env-qa-02", "env-dev-06", "env-dev-01")
# The published versions of the agent, and the fault that each is built with.
RELEASES: dict[str, package.Fault] = {"0.1.4": "", "0.1.5": "", "0.1.6": "tick"}
IDENTITIES = "/opt/openziti/etc/identities"
REGISTRY_CA = "/etc/registry-ca.pem"


def enrol(host: Host) -> None:
    """Give a host an OpenZiti identity the way the tunneler does, by renaming a new file over any old one."""
    temp_path = f"{IDENTITIES}/.new"
    identity = {"ztAPI": "https://ziti.invalid", "id": {"key": "pem:stand-in"}}
    host.write(temp_path, json.dumps(identity), 0o660)
    host.run("sh", "-ec", "getent passwd ziti || useradd --system --user-group ziti")
    host.run("chown", "ziti:ziti", temp_path)
    if host.path(IDENTITIES).stat().st_gid == 0:
        host.run("install", "-d", "-m770", "-gziti", IDENTITIES)
    host.run("mv", temp_path, f"{IDENTITIES}/monky-host.{host.name}.json")


@dataclass
class Fleet:
    """A running deployd lab, with methods to publish packages, write pillar and inspect the hosts."""

    site: Site
    registry: Registry
    hosts: dict[str, Host] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.ledger = self.site.root / "minted"  # the mint command appends each grant to this file
        self.ledger.touch()
        self.arch = commands.run(["dpkg", "--print-architecture"]).stdout.strip()
        for version, fault in RELEASES.items():
            self.publish(version, fault)

    def publish(self, version: str, fault: package.Fault = "") -> str:
        """Build a version of the agent's package, publish it, and return its key in ``registry.files``."""
        return self.registry.publish(version, self.arch, package.build(version, fault))

    @property
    def rollout(self) -> dict[str, Any]:
        """The default ``deployd:rollout`` pillar: three waves, of which the last has a gate."""
        waves = [
            {"name": "pilot", "hosts": ["env-qa-02"]},
            {"name": "dev", "hosts": ["env-dev-*"], "batch": 2},
            {"name": "last", "hosts": ["env-dev-01"], "gate": "Is its live key in OpenBao?"},
        ]
        return {"mint_command": [sys.executable, tenancy.__file__, str(self.ledger)], "waves": waves}

    def declare(self, version: str, **overrides: Any) -> None:
        """Write the pillar for ``version``, plus ``overrides``. ``rollout=None`` puts no host in a wave."""
        rollout = overrides.pop("rollout", self.rollout)
        settings = {
            "version": version,
            "site": "cbs",
            "base_url": self.registry.base_url,
            "download_token": self.registry.token,
            "registry_ca_file": REGISTRY_CA,
        }
        write_yaml(self.site.pillar / "agent.sls", {"deployd": settings | overrides})
        write_yaml(self.site.pillar / "rollout.sls", {"deployd": {"rollout": rollout}} if rollout else {})
        for name in NAMES:
            write_yaml(self.site.pillar / f"{name}.sls", {"deployd": {"env_id": name}})
            self.site.assign_pillar(name, "rollout", "agent", name)
        self.site.assign_pillar("master", "rollout")

    def versions(self) -> list[str]:
        """Return the version that dpkg reports on each host, or "" where the agent is not installed."""
        query = ("dpkg-query", "-W", "-f=${Version}", "monky-deployd")
        return [host.run(*query, check=False).stdout for host in self.hosts.values()]


@contextmanager
def add_to_site(site: Site, print_line: PrintLine) -> Iterator[Fleet]:
    """Start the registry, write the pillar, and boot the hosts with their minions."""
    image_dir = image.ensure_built(print_line)
    with Registry() as registry, ExitStack() as stack:
        fleet = Fleet(site, registry)
        fleet.declare("0.1.4")
        for name in NAMES:
            host = stack.enter_context(Host(name, image_dir, site.root / "hosts" / name))
            fleet.hosts[name] = host
            host.relay(registry.gitlab.port, registry.storage.port, registry.gitea.port)
            host.write(REGISTRY_CA, registry.authority.pem)
            enrol(host)
            site.start_minion(host)
        yield fleet


@contextmanager
def running(
    root: Path, print_line: PrintLine, *, options: Mapping[str, Any] | None = None
) -> Iterator[Fleet]:
    """Start the lab in ``root``, and yield it once its minions answer. ``options`` go to every daemon."""
    image.ensure_built(print_line)
    print_line(f"Starting a master, a registry and the hosts {', '.join(NAMES)} ...")
    with Site(root, options=options) as site:
        site.start_master()
        with add_to_site(site, print_line) as fleet:
            site.wait_for(NAMES)
            yield fleet


class _DemoStep(NamedTuple):
    title: str
    pillar_version: str
    command: str
    expected_status: int
    expected_versions: list[str]  # on the hosts afterwards, in the order of NAMES


_ROLLOUT = "salt-run deployd.rollout"
_APPROVE = f"{_ROLLOUT} approve=last"
_HIGHSTATE = "salt '*' state.apply --state-output=terse"
_DEMO_STEPS = (
    _DemoStep("Install 0.1.4, with a grant minted for each host", "0.1.4", _APPROVE, 0, ["0.1.4"] * 3),
    _DemoStep("Pillar now says 0.1.5. A dry run", "0.1.5", f"{_ROLLOUT} test=True", 3, ["0.1.4"] * 3),
    _DemoStep("The waves run up to the gate", "0.1.5", _ROLLOUT, 4, ["0.1.5", "0.1.5", "0.1.4"]),
    _DemoStep("A person approves the last host", "0.1.5", _APPROVE, 0, ["0.1.5"] * 3),
    _DemoStep("0.1.6 is broken: the pilot is put back", "0.1.6", _ROLLOUT, 1, ["0.1.5"] * 3),
    _DemoStep("Highstate holds every host", "0.1.6", _HIGHSTATE, 0, ["0.1.5"] * 3),
    _DemoStep("", "0.1.6", "salt-run deployd.fleet", 0, ["0.1.5"] * 3),
)


def run_demo(fleet: Fleet, print_line: PrintLine) -> None:
    """Show an install, a gated upgrade and a rollback, checking each step against dpkg on the hosts."""
    for step in _DEMO_STEPS:
        fleet.declare(step.pillar_version)
        run_and_show(fleet.site, print_line, step.title, step.command, step.expected_status)
        if fleet.versions() != step.expected_versions:
            raise EstateError(f"That command left the hosts on {', '.join(fleet.versions())}.")
