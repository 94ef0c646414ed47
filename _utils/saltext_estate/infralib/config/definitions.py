"""Loads a config with the files beside it, from a file, from pillar or from the bucket's copy."""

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
from saltext_estate.infralib.templating import goyaml

from . import checks, loading
from .module_index import ModuleIndex
from .schema import Config, Step
from .settings import AccountPillar

_MAX_FILES = 10_000
_MAX_TOTAL_BYTES = 256 * 2**20  # of all the files beside a config


@dataclass(frozen=True)
class Definition:
    """An account's desired state: a valid config, and the inputs, includes and certificates beside it."""

    config: Config
    raw: dict[str, Any]  # the config as parsed, with no tag or sdb:// address resolved
    files: dict[str, bytes]  # by path relative to the config, which is also their key in the bucket
    is_from_bucket: bool = False

    @property
    def prefix(self) -> str:
        """The prefix of every name in the account, shortened and in lower case."""
        assert self.config.prefix
        return self.config.prefix

    @cached_property
    def module_index(self) -> ModuleIndex:
        """The config's modules by name and type, for resolving tags."""
        return ModuleIndex(self.config)

    def select_steps(self, names: Collection[str]) -> list[Step]:
        """Return the named steps in the config's order, or all steps if ``names`` is empty."""
        step_names = [step.name for step in self.config.steps]
        for name in names:
            if name not in step_names:
                raise InputError(f"steps: there is no step {name}.{did_you_mean(name, step_names)}")
        return [step for step in self.config.steps if not names or step.name in names]


def check_file_count(paths: Collection[str], location: str) -> None:
    """Raise InputError if a config has more files beside it than the limit."""
    if len(paths) > _MAX_FILES:
        raise InputError(
            f"{location} has {len(paths):,} files for Infralib, and the limit is {_MAX_FILES:,}."
        )


def check_total_size(total_bytes: int, last_file: str) -> None:
    """Raise InputError if the files beside a config, as far as ``last_file``, are larger than the limit."""
    if total_bytes > _MAX_TOTAL_BYTES:
        raise InputError(
            f"With {last_file}, the files beside the config are larger than {_MAX_TOTAL_BYTES // 2**20} MiB."
        )


def _read_config_files(file_sources: FileSources, root: str | None) -> dict[str, bytes]:
    """Return the files in the folders ``config/`` and ``ca-certificates/`` of ``root``."""
    if not root:
        return {}
    sources_by_key = {
        folder + name: source
        for folder in layout.CONFIG_FOLDERS
        for name, source in file_sources.list_tree(posixpath.join(root, folder)).items()
    }
    check_file_count(sources_by_key, root)
    local_paths = {}
    total_bytes = 0
    for key, source in sources_by_key.items():
        path = file_sources.local_path(source)
        if not source.startswith(SALT_PREFIX) and not path.resolve().is_relative_to(Path(root).resolve()):
            raise InputError(f"{source} is a link that leads out of {root}. Copy the file instead.")
        total_bytes += path.stat().st_size
        check_total_size(total_bytes, source)
        local_paths[key] = path
    return {key: path.read_bytes() for key, path in local_paths.items()}


def _load_and_check(
    raw: dict[str, Any],
    config_files: dict[str, bytes],
    prefix: str | None,
    where: str,
    diagnostics: Diagnostics,
    resolve_sdb: secrets.Resolver,
) -> Config | None:
    """Validate and check a config. A file with an unsafe name is reported, and leaves ``config_files``."""
    for path in [path for path in config_files if not layout.is_contained(path)]:
        diagnostics.error(ascii(path), "this name could lead out of the step's folder. Rename the file.")
        del config_files[path]
    config = loading.load_config(raw, prefix, where, diagnostics, resolve_sdb)
    if config:
        checks.check_config(config, config_files, where, diagnostics)
    return config


def load_from_file(
    file_sources: FileSources,
    path: str,
    prefix: str | None,
    diagnostics: Diagnostics,
    resolve_sdb: secrets.Resolver,
) -> Definition | None:
    """Load the config at a local path or ``salt://`` address. Return None if it does not fit the model."""
    raw = goyaml.parse_config(file_sources.read_text(path), path)
    config_files = _read_config_files(file_sources, path.rpartition("/")[0] + "/")
    config = _load_and_check(raw, config_files, prefix, f"{path}: ", diagnostics, resolve_sdb)
    return Definition(config, raw, config_files) if config else None


def load_from_pillar(
    file_sources: FileSources,
    account_pillar: AccountPillar,
    diagnostics: Diagnostics,
    resolve_sdb: secrets.Resolver,
) -> Definition | None:
    """Load a config that is written in pillar. Return None if it does not fit the model."""
    where = f"pillar {account_pillar.path}:"
    root = account_pillar.settings.config_root
    config_files = _read_config_files(file_sources, root)
    if root and not config_files:
        diagnostics.error(f"{where}config_root", f"{root} has no files in config/ or ca-certificates/.")
    raw = {"prefix": account_pillar.settings.prefix, **account_pillar.inline_config}
    config = _load_and_check(raw, config_files, None, where, diagnostics, resolve_sdb)
    return Definition(config, raw, config_files) if config else None


def load_from_bucket(
    bucket: str,
    downloaded_files: dict[str, bytes],
    prefix: str,
    diagnostics: Diagnostics,
    resolve_sdb: secrets.Resolver,
) -> Definition | None:
    """Load a config that was downloaded from ``bucket``. Return None if it does not fit the model."""
    config_files = dict(downloaded_files)
    name = f"{bucket}/{layout.CONFIG_FILE}"
    raw = goyaml.parse_config(file_io.decode_text(config_files.pop(layout.CONFIG_FILE), name), name)
    config = _load_and_check(raw, config_files, prefix, f"{name}: ", diagnostics, resolve_sdb)
    return Definition(config, raw, config_files, is_from_bucket=True) if config else None
