"""Which source each module comes from, and which release it has in each pass."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.errors import InputError
from saltext_estate.infralib.backend.agent_state import State
from saltext_estate.infralib.config import versions
from saltext_estate.infralib.config.schema import Config, Module, Step
from saltext_estate.infralib.config.versions import STABLE, Version

from .repositories import Repository


class Pick(NamedTuple):
    repository: Repository | None  # none for an external module
    version: str

    @property
    def url(self) -> str | None:
        return self.repository.source.url if self.repository else None


class _Course(NamedTuple):
    """A module that walks its source's releases."""

    applied: Version | None
    begun: Version | None  # applied, or else tried
    cap: Version


def _release(repository: Repository, text: str | None) -> Version:
    if not (releases := repository.releases):
        raise ValueError(f"{repository.source.url} has no tag that is a version. Use force_version.")
    if text in (None, STABLE):
        return releases[-1]
    if (wanted := versions.parse(text)) not in releases:
        raise ValueError(f"{repository.source.url} has no release {text}. The newest is {releases[-1]}.")
    return releases[releases.index(wanted)]


class Catalog:
    """Fixed at the start of a command. Pass 0 is that of ``run``, and the others are those of ``update``."""

    def __init__(self, config: Config, repositories: Sequence[Repository], state: State) -> None:
        self.repositories, self._state = repositories, state
        self._sources: dict[tuple[str, str], Repository] = {}
        self._courses: dict[tuple[str, str], _Course] = {}
        findings, used = Diagnostics(), defaultdict(list)
        for step in config.steps:
            for module in step.modules:
                if module.is_external:
                    continue
                with findings.catch_at(f"step {step.name}, module {module.name}"):
                    key, repository = (step.name, module.name), self._choose(step, module)
                    self._sources[key] = repository
                    if not repository.source.forced:
                        self._courses[key] = self._course(step, module, repository)
                        used[repository].append(self._courses[key])
        self._lists = {}
        for repository, courses in used.items():
            with findings.catch_at("sources"):
                self._lists[repository] = _span(repository, courses)
        findings.raise_errors()
        self.passes = max(map(len, self._lists.values()), default=1)

    def _choose(self, step: Step, module: Module) -> Repository:
        known = self._state.module(step.name, module.name)
        for repository in self.repositories:
            source = repository.source
            if source.include or module.source in source.exclude:
                if module.source in source.include:
                    return repository
                continue
            applied = (
                versions.parse(known.get("applied_version")) if known.get("source") == source.url else None
            )
            ref = source.forced or str(
                _release(repository, str(applied) if applied in repository.releases else None)
            )
            if repository.has(ref, step.folder_of(module)):
                return repository
        raise ValueError(f"no source has {step.folder_of(module)}.")

    def _course(self, step: Step, module: Module, repository: Repository) -> _Course:
        known = self._state.module(step.name, module.name)
        cap = _release(repository, module.version or repository.source.version)
        if known.get("source") != repository.source.url:
            return _Course(None, None, cap)
        tried, applied = (versions.parse(known.get(key)) for key in ("version", "applied_version"))
        if module.version not in (None, STABLE) and applied and cap < applied:
            raise ValueError(f"version {cap} is below the applied {applied}, and modules do not go back.")
        applied = applied and _release(repository, str(applied))
        return _Course(applied, applied or (tried if tried in repository.releases else None), cap)

    def release(self, repository: Repository, index: int) -> str:
        """Of a source in a pass. One whose list is shorter stays at its end."""
        if repository.source.forced:
            return repository.source.forced
        releases = self._lists.get(repository) or [_release(repository, repository.source.version)]
        return str(releases[min(index, len(releases) - 1)])

    def pick(self, step: Step, module: Module, index: int) -> Pick:
        if module.is_external:
            return Pick(None, str(module.version))
        key, folder = (step.name, module.name), step.folder_of(module)
        repository = self._sources[key]
        candidates = [repository.source.forced or ""]
        if course := self._courses.get(key):
            releases = self._lists[repository]
            due = min(releases[min(index, len(releases) - 1)], course.cap)
            if course.applied and course.applied >= due:
                return Pick(repository, str(course.applied))
            # A new module starts at the first release that has it.
            later = [one for one in releases if due < one <= course.cap and not course.applied]
            candidates = [str(one) for one in (due, *later)]
        if found := next((ref for ref in candidates if repository.has(ref, folder)), None):
            return Pick(repository, found)
        raise InputError(
            f"step {step.name}, module {module.name}: there is no {repository.name(candidates[0], folder)}."
        )


def _span(repository: Repository, courses: list[_Course]) -> list[Version]:
    top = _release(repository, repository.source.version)
    oldest = min([top, *(one.cap for one in courses), *(one.begun for one in courses if one.begun)])
    newest = max(one.cap for one in courses)
    return [one for one in repository.releases if oldest <= one <= max(oldest, newest)]
