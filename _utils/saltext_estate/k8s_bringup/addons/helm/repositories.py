"""Root's Helm repositories."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from saltext_estate.core import redaction
from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import file_io
from saltext_estate.core.output.results import describe_change
from saltext_estate.core.plan.edits import Edits, text_of
from saltext_estate.k8s_bringup.cluster import control_plane
from saltext_estate.k8s_bringup.config import Repository
from saltext_estate.k8s_bringup.host.context import Host

from . import helm_cli


def _redact(entry: Mapping[str, str]) -> dict[str, str]:
    return dict(redaction.Redactor().mask_data({key: value for key, value in entry.items() if value}))


def _file(host: Host) -> Path:
    return Path(helm_cli.run(host, "env", "HELM_REPOSITORY_CONFIG").strip())


def read_configured(host: Host) -> dict[str, dict[str, str]]:
    """From Helm's file, since no command shows the credentials."""
    return {entry["name"]: entry for entry in control_plane.read_yaml(_file(host)).get("repositories") or ()}


def _entry(host: Host, name: str, repository: Repository) -> dict[str, str]:
    return {
        "url": repository.url.rstrip("/"),
        "username": repository.username or "",
        "password": host.read_secret(f"helm:repositories:{name}:password", repository.password).rstrip(
            "\r\n"
        ),
        "caFile": repository.ca_file or "",
    }


@contextmanager
def refreshed_index(host: Host, name: str | None, test: bool) -> Iterator[dict[str, str]]:
    """Fetch a repository's index, and yield Helm's environment. A dry run works on a throwaway copy."""
    with tempfile.TemporaryDirectory(dir=host.scratch_dir) as folder:
        env = {}
        if test:
            copy = Path(folder, "repositories.yaml")
            copy.write_text(text_of(_file(host)))
            env = {
                "HELM_REPOSITORY_CONFIG": str(copy),
                "HELM_REPOSITORY_CACHE": folder,
                "HELM_CACHE_HOME": folder,
            }
        if test and name in host.config.helm.repositories:
            _add(host, name, _entry(host, name, host.config.helm.repositories[name]), env)
        elif name:
            helm_cli.run(host, "repo", "update", "--", name, env=env)
        yield env


def ensure(host: Host, edits: Edits, wanted: Mapping[str, Repository]) -> None:
    present = read_configured(host) if wanted else {}
    for name, one in wanted.items():
        new = _entry(host, name, one)
        old = {key: present.get(name, {}).get(key) or "" for key in new}
        old["url"] = old["url"].rstrip("/")
        if old != new:
            file_io.check_ca_file(one.ca_file)
            if not edits.test:
                _add(host, name, new)
            edits.changes[f"repository {name}"] = describe_change(_redact(old) or None, _redact(new))


def _add(host: Host, name: str, entry: Mapping[str, str], env: Mapping[str, str] | None = None) -> None:
    options = [f"--username={entry['username']}", "--password-stdin"] if entry["username"] else []
    options += [f"--ca-file={entry['caFile']}"] if entry["caFile"] else []
    arguments = ["repo", "add", "--force-update", *options, "--", name, entry["url"]]
    try:
        helm_cli.run(host, *arguments, stdin=entry["password"], hide=[entry["password"]], env=env)
    except EstateError as err:
        raise EstateError(f"Repository {name}: {err}") from None
