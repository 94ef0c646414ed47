"""A master, a registry and three enrolled hosts, with the pillar that rolls the agent out to them."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from estate_lab.deployd import package, tenancy
from estate_lab.deployd.registry import Registry
from estate_lab.hosts import image
from estate_lab.hosts.host import Host
from estate_lab.site import Site, write_yaml
from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import commands

from .story import run_and_show

NAMES = ("env-qa-02", "env-dev-06", "env-dev-01")
RELEASES: dict[str, package.Fault] = {"0.1.4": "", "0.1.5": "", "0.1.6": "tick"}
IDENTITIES = "/opt/openziti/etc/identities"
REGISTRY_CA = "/etc/registry-ca.pem"


def enrol(host: Host) -> None:
    """Leave the identity as the OpenZiti tunneler does, which renames a new file over any old one."""
    draft = f"{IDENTITIES}/.new"
    host.write(draft, json.dumps({"ztAPI": "https://ziti.invalid", "id": {"key": "pem:stand-in"}}), 0o660)
    host.run("sh", "-ec", "getent passwd ziti || useradd --system --user-group ziti")
    host.run("chown", "ziti:ziti", draft)
    if host.path(IDENTITIES).stat().st_gid == 0:
        host.run("install", "-d", "-m770", "-gziti", IDENTITIES)
    host.run("mv", draft, f"{IDENTITIES}/monky-host.{host.name}.json")


@dataclass
class Fleet:
    site: Site
    registry: Registry
    hosts: dict[str, Host] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.ledger = self.site.root / "minted"
        self.ledger.touch()
        self.arch = commands.run(["dpkg", "--print-architecture"]).stdout.strip()
        for version, fault in RELEASES.items():
            self.publish(version, fault)

    def publish(self, version: str, fault: package.Fault = "") -> str:
        return self.registry.publish(version, self.arch, package.build(version, fault))

    @property
    def rollout(self) -> dict[str, Any]:
        waves = [
            {"name": "pilot", "hosts": ["env-qa-02"]},
            {"name": "dev", "hosts": ["env-dev-*"], "batch": 2},
            {"name": "last", "hosts": ["env-dev-01"], "gate": "Is its live key in OpenBao?"},
        ]
        return {"mint_command": [sys.executable, tenancy.__file__, str(self.ledger)], "waves": waves}

    def declare(self, version: str, **more: Any) -> None:
        """Write the pillar. With ``rollout=None``, the hosts are in no wave."""
        rollout = more.pop("rollout", self.rollout)
        shared = {
            "version": version,
            "site": "cbs",
            "base_url": self.registry.base_url,
            "download_token": self.registry.token,
            "registry_ca_file": REGISTRY_CA,
        }
        write_yaml(self.site.pillar / "agent.sls", {"deployd": shared | more})
        write_yaml(self.site.pillar / "rollout.sls", {"deployd": {"rollout": rollout}} if rollout else {})
        for name in NAMES:
            write_yaml(self.site.pillar / f"{name}.sls", {"deployd": {"env_id": name}})
            self.site.assign_pillar(name, "rollout", "agent", name)
        self.site.assign_pillar("master", "rollout")

    def versions(self) -> list[str]:
        query = ("dpkg-query", "-W", "-f=${Version}", "monky-deployd")
        return [host.run(*query, check=False).stdout for host in self.hosts.values()]


@contextmanager
def add_to_site(site: Site, say: Callable[[str], None]) -> Iterator[Fleet]:
    """The registry, the pillar, and the hosts with their minions started."""
    base = image.ensure_built(say)
    with Registry() as registry, ExitStack() as hosts:
        fleet = Fleet(site, registry)
        fleet.declare("0.1.4")
        for name in NAMES:
            host = fleet.hosts[name] = hosts.enter_context(Host(name, base, site.root / "hosts" / name))
            host.relay(registry.gitlab.port, registry.storage.port, registry.gitea.port)
            host.write(REGISTRY_CA, registry.authority.pem)
            enrol(host)
            site.start_minion(host)
        yield fleet


@contextmanager
def running(
    root: Path, say: Callable[[str], None], *, options: Mapping[str, Any] | None = None
) -> Iterator[Fleet]:
    image.ensure_built(say)
    say(f"Starting a master, a registry and the hosts {', '.join(NAMES)} ...")
    with Site(root, options=options) as site:
        site.start_master()
        with add_to_site(site, say) as fleet:
            site.wait_for(NAMES)
            yield fleet


_ROLLOUT = "salt-run deployd.rollout"

# What it shows, the version in pillar, the command, its exit code, and the hosts' versions after it.
STORY = (
    ("Install 0.1.4, with a grant minted for each host", "0.1.4", f"{_ROLLOUT} approve=last", 0, "444"),
    ("Pillar now says 0.1.5. A dry run", "0.1.5", f"{_ROLLOUT} test=True", 3, "444"),
    ("The waves run up to the gate", "0.1.5", _ROLLOUT, 4, "554"),
    ("A person approves the last host", "0.1.5", f"{_ROLLOUT} approve=last", 0, "555"),
    ("0.1.6 is broken: the pilot is put back", "0.1.6", _ROLLOUT, 1, "555"),
    ("Highstate holds every host", "0.1.6", "salt '*' state.apply --state-output=terse", 0, "555"),
    ("", "0.1.6", "salt-run deployd.fleet", 0, "555"),
)


def run_demo(fleet: Fleet, say: Callable[[str], None]) -> None:
    """dpkg on the hosts is the witness."""
    for title, version, command, status, patches in STORY:
        fleet.declare(version)
        run_and_show(fleet.site, say, title, command, status)
        if fleet.versions() != [f"0.1.{patch}" for patch in patches]:
            raise EstateError(f"That command left the hosts on {', '.join(fleet.versions())}.")
