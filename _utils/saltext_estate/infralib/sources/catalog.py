"""Decides which source each module comes from, and which release it has in each pass of a command."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.errors import InputError
from saltext_estate.core.redaction import mask_urls
from saltext_estate.infralib.backend.agent_state import AgentState
from saltext_estate.infralib.config import versions
from saltext_estate.infralib.config.schema import Config, Module, Step
from saltext_estate.infralib.config.versions import STABLE, Version

from .repositories import Repository

log = logging.getLogger(__name__)


class ModuleRelease(NamedTuple):
    """The repository and the version that a module is taken from."""

    repository: Repository | None  # None for an external module
    version: str

    @property
    def url(self) -> str | None:
        """The URL of the source, or None for an external module."""
        return self.repository.source.url if self.repository else None


class _VersionRange(NamedTuple):
    """Where a module that follows its source's releases is now, and how far it may go."""

    applied: Version | None
    start: Version | None  # the applied version, or else the one that was last attempted
    highest: Version


def _find_release(repository: Repository, version: str | None) -> Version:
    """Return the release that ``version`` names. None and ``stable`` name the newest."""
    releases = repository.releases
    if not releases:
        raise ValueError(f"{repository.source.url} has no tag that is a version. Use force_version.")
    if version in (None, STABLE):
        return releases[-1]
    parsed_version = versions.parse(version)
    if parsed_version not in releases:
        raise ValueError(f"{repository.source.url} has no release {version}. The newest is {releases[-1]}.")
    return releases[releases.index(parsed_version)]


def _list_pass_releases(repository: Repository, ranges: list[_VersionRange]) -> list[Version]:
    """Return a source's release for each pass, from the oldest in use to the highest that a module allows."""
    source_limit = _find_release(repository, repository.source.version)
    module_limits = [version_range.highest for version_range in ranges]
    starts = [version_range.start for version_range in ranges if version_range.start]
    oldest = min([source_limit, *module_limits, *starts])
    newest = max(oldest, *module_limits)
    return [release for release in repository.releases if oldest <= release <= newest]


class Catalog:
    """
    The release of every module in every pass, fixed at the start of a command.

    ``run`` makes only pass 0. ``update`` makes the later passes, one for each newer release.
    """

    def __init__(self, config: Config, repositories: Sequence[Repository], state: AgentState) -> None:
        self.repositories = repositories
        self._state = state
        # Both are by step name and module name.
        self._module_repositories: dict[tuple[str, str], Repository] = {}
        self._module_ranges: dict[tuple[str, str], _VersionRange] = {}
        diagnostics = Diagnostics()
        ranges_by_repository = defaultdict(list)
        for step in config.steps:
            for module in step.modules:
                if module.is_external:
                    continue
                with diagnostics.catch_at(f"step {step.name}, module {module.name}"):
                    key = (step.name, module.name)
                    repository = self._choose_repository(step, module)
                    log.debug("Module %s.%s comes from %s", *key, mask_urls(repository.source.url))
                    self._module_repositories[key] = repository
                    if not repository.source.forced_ref:
                        self._module_ranges[key] = self._get_version_range(step, module, repository)
                        ranges_by_repository[repository].append(self._module_ranges[key])
        self._pass_releases = {}
        for repository, ranges in ranges_by_repository.items():
            with diagnostics.catch_at("sources"):
                self._pass_releases[repository] = _list_pass_releases(repository, ranges)
        diagnostics.raise_errors()
        self.pass_count = max(map(len, self._pass_releases.values()), default=1)

    def _choose_repository(self, step: Step, module: Module) -> Repository:
        """Return the first source that lists the module under ``include``, or else has and allows it."""
        state_entry = self._state.get_module(step.name, module.name)
        urls = [repository.source.url for repository in self.repositories]
        for repository in self.repositories:
            source = repository.source
            if source.include or module.source in source.exclude:
                if module.source in source.include:
                    return repository
                continue
            may_be_its_source = (
                state_entry.get("source") == source.url or state_entry.get("source") not in urls
            )
            applied = versions.parse(state_entry.get("applied_version")) if may_be_its_source else None
            ref = source.forced_ref or str(
                _find_release(repository, str(applied) if applied in repository.releases else None)
            )
            if repository.has_folder(ref, step.module_folder(module)):
                return repository
        raise ValueError(f"no source has {step.module_folder(module)}.")

    def _get_version_range(self, step: Step, module: Module, repository: Repository) -> _VersionRange:
        state_entry = self._state.get_module(step.name, module.name)
        highest = _find_release(repository, module.version or repository.source.version)
        former_url = state_entry.get("source")  # an external module has none
        attempted = versions.parse(state_entry.get("version"))
        applied = versions.parse(state_entry.get("applied_version"))
        is_pinned = module.version not in (None, STABLE)
        if former_url != repository.source.url:
            if not (former_url and applied):
                return _VersionRange(None, None, highest)
            is_same_series = applied in repository.releases
            if is_pinned and not is_same_series:
                return _VersionRange(highest, highest, highest)
            if not is_same_series:
                raise ValueError(
                    f"it was applied at {applied} from {former_url}, and {repository.source.url} has no such "
                    "release. Update it from the former source first, or give it the version to start at."
                )
        if is_pinned and applied and highest < applied:
            raise ValueError(
                f"version {highest} is below the applied {applied}, and modules cannot be downgraded."
            )
        applied = applied and _find_release(repository, str(applied))
        return _VersionRange(
            applied, applied or (attempted if attempted in repository.releases else None), highest
        )

    def get_source_release(self, repository: Repository, pass_index: int) -> str:
        """Return a source's release in a pass. A source with fewer releases than passes stays at its last."""
        if repository.source.forced_ref:
            return repository.source.forced_ref
        releases = self._pass_releases.get(repository) or [
            _find_release(repository, repository.source.version)
        ]
        return str(releases[min(pass_index, len(releases) - 1)])

    def get_module_release(self, step: Step, module: Module, pass_index: int) -> ModuleRelease:
        """Return a module's release in a pass. Raises InputError if that release lacks the module."""
        if module.is_external:
            return ModuleRelease(None, str(module.version))
        key = (step.name, module.name)
        folder = step.module_folder(module)
        repository = self._module_repositories[key]
        candidate_refs = [repository.source.forced_ref or ""]
        if key in self._module_ranges:
            applied, _, highest = self._module_ranges[key]
            releases = self._pass_releases[repository]
            target = min(releases[min(pass_index, len(releases) - 1)], highest)
            if applied and applied >= target:
                return ModuleRelease(repository, str(applied))
            # A new module starts at the first release that has it.
            later_releases = [release for release in releases if target < release <= highest and not applied]
            candidate_refs = [str(release) for release in (target, *later_releases)]
        for ref in candidate_refs:
            if repository.has_folder(ref, folder):
                return ModuleRelease(repository, ref)
        missing_folder = repository.describe_path(candidate_refs[0], folder)
        raise InputError(f"step {step.name}, module {module.name}: there is no {missing_folder}.")
