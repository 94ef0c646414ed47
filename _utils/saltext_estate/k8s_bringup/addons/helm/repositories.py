"""Manage root's Helm repositories."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from saltext_estate.core import redaction
from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import file_io
from saltext_estate.core.plan.changes import Action, describe_change
from saltext_estate.core.plan.file_changes import read_or_empty
from saltext_estate.core.plan.ownership import OwnershipRecord
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.k8s_bringup.cluster import control_plane
from saltext_estate.k8s_bringup.config import Repository
from saltext_estate.k8s_bringup.host.context import Host

from . import helm_cli

log = logging.getLogger(__name__)

KIND = "repository"


def _redact(entry: Mapping[str, str]) -> dict[str, str]:
    fields = {key: redaction.mask_url_queries(value) for key, value in entry.items() if value}
    return dict(redaction.Redactor().mask_data(fields))


def display_url(entry: Mapping[str, str]) -> str:
    """Return the URL of an entry of Helm's file, without any credentials."""
    return helm_cli.mask_urls(entry.get("url", "").rstrip("/"))


def _config_file(host: Host) -> Path:
    return Path(helm_cli.run(host, "env", "HELM_REPOSITORY_CONFIG").strip())


def read_configured(host: Host) -> dict[str, dict[str, str]]:
    """Return root's repositories by name. Helm's file is read, since no command shows the credentials."""
    entries = control_plane.read_yaml(_config_file(host)).get("repositories") or ()
    return {entry["name"]: entry for entry in entries}


def _build_entry(host: Host, name: str, repository: Repository) -> dict[str, str]:
    """Return a declared repository under the keys of Helm's file."""
    password = host.read_secret(f"helm:repositories:{name}:password", repository.password)
    return {
        "url": repository.url.rstrip("/"),
        "username": repository.username or "",
        "password": password.rstrip("\r\n"),
        "caFile": repository.ca_file or "",
    }


@contextmanager
def refreshed_index(host: Host, name: str | None, test: bool) -> Iterator[dict[str, str]]:
    """Fetch a repository's index, and yield Helm's environment. A dry run works on a throwaway copy."""
    with tempfile.TemporaryDirectory(dir=host.scratch_dir) as folder:
        env = {}
        if test:
            config_copy = Path(folder, "repositories.yaml")
            config_copy.write_text(read_or_empty(_config_file(host)))
            env = {
                "HELM_REPOSITORY_CONFIG": str(config_copy),
                "HELM_REPOSITORY_CACHE": folder,
                "HELM_CACHE_HOME": folder,
            }
        if test and name in host.config.helm.repositories:
            _add(host, name, _build_entry(host, name, host.config.helm.repositories[name]), env)
        elif name:
            helm_cli.run(host, "repo", "update", "--", name, env=env)
        yield env


def ensure(
    host: Host, recorder: Recorder, declared: Mapping[str, Repository], record: OwnershipRecord | None = None
) -> None:
    """Add or update each declared repository that differs, and enter it in any ``record``."""
    configured = read_configured(host) if declared else {}
    for name, repository in declared.items():
        new = _build_entry(host, name, repository)
        old = {key: configured.get(name, {}).get(key) or "" for key in new}
        old["url"] = old["url"].rstrip("/")
        if record and (name in configured or not record.dry_run):
            # Either URL tells it from a namesake, whether or not the write below is made.
            urls = sorted({display_url(old), display_url(new)} - {""})
            record.track(KIND, name, "found" if name in configured else "created", urls=urls)
            record.save()
        if old != new:
            log.debug("Helm repository %s differs in %s", name, [key for key in new if old[key] != new[key]])
            file_io.check_ca_file(repository.ca_file)
            change = recorder.describe(
                Action.UPDATE if name in configured else Action.CREATE,
                KIND,
                name,
                {"": describe_change(_redact(old) or None, _redact(new))},
                desired={"entry": new},
                path=[f"repository {name}"],
            )
            recorder.apply(change, partial(_add, host, name, new))


def _add(host: Host, name: str, entry: Mapping[str, str], env: Mapping[str, str] | None = None) -> None:
    options = [f"--username={entry['username']}", "--password-stdin"] if entry["username"] else []
    options += [f"--ca-file={entry['caFile']}"] if entry["caFile"] else []
    arguments = ["repo", "add", "--force-update", *options, "--", name, entry["url"]]
    try:
        helm_cli.run(host, *arguments, stdin=entry["password"], secrets=[entry["password"]], env=env)
    except EstateError as error:
        raise EstateError(f"Repository {name}: {error}") from error
