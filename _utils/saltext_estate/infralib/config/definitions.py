"""A config with the files beside it, from pillar, from a file or from the bucket."""

from __future__ import annotations

import posixpath
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from saltext_estate.core.config import secrets
from saltext_estate.core.config.diagnostics import Diagnostics, did_you_mean
from saltext_estate.core.config.file_sources import SALT_PREFIX, FileSources
from saltext_estate.core.errors import InputError
from saltext_estate.core.host import file_io
from saltext_estate.infralib import layout
from saltext_estate.infralib.clouds import Cloud
from saltext_estate.infralib.pillar import Entry
from saltext_estate.infralib.templating import goyaml

from . import checks, loading
from .module_index import Directory
from .schema import Config, Step

_MOST_FILES = 10_000
_MOST_BYTES = 256 * 2**20  # of all the files beside a config


@dataclass(frozen=True)
class Definition:
    config: Config
    raw: dict[str, Any]  # as it was given, with no tag or sdb:// address resolved
    files: dict[str, bytes]  # by their key in the bucket
    is_stored: bool = False  # it came from the bucket

    @property
    def prefix(self) -> str:
        assert self.config.prefix
        return self.config.prefix

    @cached_property
    def directory(self) -> Directory:
        return Directory(self.config)

    def chosen(self, names: Collection[str]) -> list[Step]:
        """With no names, all."""
        known = [step.name for step in self.config.steps]
        if unknown := [name for name in names if name not in known]:
            raise InputError(f"steps: there is no step {unknown[0]}.{did_you_mean(unknown[0], known)}")
        return [step for step in self.config.steps if not names or step.name in names]


def _check_count(found: Collection[str], place: str) -> None:
    if len(found) > _MOST_FILES:
        raise InputError(f"{place} has {len(found):,} files for Infralib, and the limit is {_MOST_FILES:,}.")


def _beside(sources: FileSources, root: str | None) -> dict[str, bytes]:
    if not root:
        return {}
    listed = {
        folder + name: source
        for folder in layout.FOLDERS
        for name, source in sources.list_tree(posixpath.join(root, folder)).items()
    }
    _check_count(listed, root)
    paths, total = {}, 0
    for key, source in listed.items():
        path = paths[key] = sources.local_path(source)
        if not source.startswith(SALT_PREFIX) and not path.resolve().is_relative_to(Path(root).resolve()):
            raise InputError(f"{source} is a link that leads out of {root}. Copy the file instead.")
        if (total := total + path.stat().st_size) > _MOST_BYTES:
            raise InputError(
                f"With {source}, the files beside the config are larger than {_MOST_BYTES // 2**20} MiB."
            )
    return {key: path.read_bytes() for key, path in paths.items()}


def _checked(
    raw: dict[str, Any],
    given: dict[str, bytes],
    prefix: str | None,
    where: str,
    findings: Diagnostics,
    resolve: secrets.Resolver,
) -> Config | None:
    for path in [path for path in given if not layout.is_contained(path)]:
        findings.error(ascii(path), "this name could lead out of the step's folder. Rename the file.")
        del given[path]
    if config := loading.read(raw, prefix, where, findings, resolve):
        checks.check(config, given, where, findings)
    return config


def load_from_file(
    sources: FileSources, path: str, prefix: str | None, findings: Diagnostics, resolve: secrets.Resolver
) -> Definition | None:
    raw = goyaml.parse_config(sources.read_text(path), path)
    root = path.rpartition("/")[0] + "/"
    given = _beside(sources, root)
    config = _checked(raw, given, prefix, f"{path}: ", findings, resolve)
    return Definition(config, raw, given) if config else None


def from_pillar(
    sources: FileSources, entry: Entry, findings: Diagnostics, resolve: secrets.Resolver
) -> Definition | None:
    root = entry.settings.config_root
    given = _beside(sources, root)
    if root and not given:
        findings.error(
            f"pillar {entry.key}:config_root", f"{root} has no files in config/ or ca-certificates/."
        )
    raw = {"prefix": entry.settings.prefix, **entry.inline}
    config = _checked(raw, given, None, f"pillar {entry.key}:", findings, resolve)
    return Definition(config, raw, given) if config else None


def stored_files(cloud: Cloud) -> dict[str, bytes]:
    """The config too. A key that ends in a slash is a console's idea of a folder."""
    keys = [layout.CONFIG, *(key for folder in layout.FOLDERS for key in cloud.list_objects(folder))]
    _check_count(keys[1:], f"The bucket {cloud.bucket}")
    found = {key: stored.data for key in keys if not key.endswith("/") and (stored := cloud.get(key))}
    if layout.CONFIG not in found:
        raise InputError(f"The bucket {cloud.bucket} has no {layout.CONFIG}. Give pillar a config.")
    return found


def from_bucket(
    cloud: Cloud, prefix: str, findings: Diagnostics, resolve: secrets.Resolver
) -> Definition | None:
    given, name = stored_files(cloud), f"{cloud.bucket}/{layout.CONFIG}"
    raw = goyaml.parse_config(file_io.decode_text(given.pop(layout.CONFIG), name), name)
    config = _checked(raw, given, prefix, f"{name}: ", findings, resolve)
    return Definition(config, raw, given, is_stored=True) if config else None
