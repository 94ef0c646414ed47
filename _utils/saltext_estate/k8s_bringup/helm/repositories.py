"""Root's Helm repositories."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from ...core import files, secrets
from ...core.edits import Edits
from ...core.errors import EstateError
from ...core.results import change
from .. import cluster
from ..config import Repository
from ..host import Host
from . import program


def _shown(entry: Mapping[str, str]) -> dict[str, str]:
    return {key: secrets.MASK if key == "password" else value for key, value in entry.items() if value}


def known(host: Host) -> dict[str, dict[str, str]]:
    """From Helm's file, since no command shows the credentials."""
    file = Path(program.run(host, "env", "HELM_REPOSITORY_CONFIG").strip())
    return {one["name"]: one for one in cluster.read(file).get("repositories") or ()}


def ensure(host: Host, edits: Edits, wanted: Mapping[str, Repository]) -> None:
    present = known(host) if wanted else {}
    for name, one in wanted.items():
        new = {
            "url": one.url.rstrip("/"),
            "username": one.username or "",
            "password": host.secret(f"helm:repositories:{name}:password", one.password).rstrip("\r\n"),
            "caFile": one.ca_file or "",
        }
        old = {key: present.get(name, {}).get(key) or "" for key in new}
        old["url"] = old["url"].rstrip("/")
        if old != new:
            files.check_ca(one.ca_file)
            if not edits.test:
                _add(host, name, new)
            edits.changes[f"repository {name}"] = change(_shown(old) or None, _shown(new))


def _add(host: Host, name: str, entry: Mapping[str, str]) -> None:
    options = [f"--username={entry['username']}", "--password-stdin"] if entry["username"] else []
    options += [f"--ca-file={entry['caFile']}"] if entry["caFile"] else []
    arguments = ["repo", "add", "--force-update", *options, "--", name, entry["url"]]
    try:
        program.run(host, *arguments, stdin=entry["password"], hide=[entry["password"]])
    except EstateError as err:
        raise EstateError(f"Repository {name}: {err}") from None
