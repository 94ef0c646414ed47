"""Root's Helm repositories."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ...core import files, redaction
from ...core.edits import Edits, text_of
from ...core.errors import EstateError
from ...core.results import change
from .. import cluster
from ..config import Repository
from ..host import Host
from . import program


def _shown(entry: Mapping[str, str]) -> dict[str, str]:
    return dict(redaction.Redactor().data({key: value for key, value in entry.items() if value}))


def _file(host: Host) -> Path:
    return Path(program.run(host, "env", "HELM_REPOSITORY_CONFIG").strip())


def known(host: Host) -> dict[str, dict[str, str]]:
    """From Helm's file, since no command shows the credentials."""
    return {entry["name"]: entry for entry in cluster.read(_file(host)).get("repositories") or ()}


def _entry(host: Host, name: str, repository: Repository) -> dict[str, str]:
    return {
        "url": repository.url.rstrip("/"),
        "username": repository.username or "",
        "password": host.secret(f"helm:repositories:{name}:password", repository.password).rstrip("\r\n"),
        "caFile": repository.ca_file or "",
    }


@contextmanager
def refreshed(host: Host, name: str | None, test: bool) -> Iterator[dict[str, str]]:
    """Fetch a repository's index, and yield Helm's environment. A dry run works on a throwaway copy."""
    with tempfile.TemporaryDirectory(dir=host.scratch) as folder:
        env = {}
        if test:
            copy = Path(folder, "repositories.yaml")
            copy.write_text(text_of(_file(host)))
            env = {
                "HELM_REPOSITORY_CONFIG": str(copy),
                "HELM_REPOSITORY_CACHE": folder,
                "HELM_CACHE_HOME": folder,
            }
        if test and name in host.wanted.helm.repositories:
            _add(host, name, _entry(host, name, host.wanted.helm.repositories[name]), env)
        elif name:
            program.run(host, "repo", "update", "--", name, env=env)
        yield env


def ensure(host: Host, edits: Edits, wanted: Mapping[str, Repository]) -> None:
    present = known(host) if wanted else {}
    for name, one in wanted.items():
        new = _entry(host, name, one)
        old = {key: present.get(name, {}).get(key) or "" for key in new}
        old["url"] = old["url"].rstrip("/")
        if old != new:
            files.check_ca(one.ca_file)
            if not edits.test:
                _add(host, name, new)
            edits.changes[f"repository {name}"] = change(_shown(old) or None, _shown(new))


def _add(host: Host, name: str, entry: Mapping[str, str], env: Mapping[str, str] | None = None) -> None:
    options = [f"--username={entry['username']}", "--password-stdin"] if entry["username"] else []
    options += [f"--ca-file={entry['caFile']}"] if entry["caFile"] else []
    arguments = ["repo", "add", "--force-update", *options, "--", name, entry["url"]]
    try:
        program.run(host, *arguments, stdin=entry["password"], hide=[entry["password"]], env=env)
    except EstateError as err:
        raise EstateError(f"Repository {name}: {err}") from None
