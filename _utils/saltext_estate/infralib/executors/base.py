"""Whatever plans and applies a step. The engine decides in between, and may come back in a later job."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from saltext_estate.core.errors import EstateError
from saltext_estate.core.redaction import MASK, Redactor
from saltext_estate.infralib.clouds.pipelines import Build

Outputs = dict[str, dict[str, Any]]  # as ``terraform output -json`` prints them
ANY_OUTPUT: Outputs = {"*": {"sensitive": False}}  # of a step whose plan is not known


class Counts(NamedTuple):
    """A replacement is one to add and one to destroy."""

    add: int = 0
    change: int = 0
    destroy: int = 0
    imports: int = 0

    def __str__(self) -> str:
        words = ("add", "change", "destroy", "import")
        return ", ".join(f"{number} to {word}" for number, word in zip(self, words, strict=True) if number)


class Chart(NamedTuple):
    """The module behind an Application."""

    type: str
    is_same_at: Callable[[str], bool]  # whether its files are the same at another revision
    files: Callable[[], Mapping[str, bytes]]


class Origin(NamedTuple):
    """Where a secret is kept: in an output of ``step``, or with no step in a parameter."""

    step: str
    name: str


@dataclass(frozen=True)
class Secrets:
    """What a job must not show."""

    origins: frozenset[Origin] = frozenset()  # of its secret inputs
    texts: frozenset[str] = frozenset()  # of those, and of the ones that the step was last applied with
    in_state: bool = False  # what the step has made may hold a secret
    redactor: Redactor = field(default_factory=Redactor)  # the account's

    def masked(self, changes: Mapping[str, Any], *documents: Mapping[str, Any]) -> dict[str, Any]:
        """
        Mask old and new values by path, as ``Redactor.changes`` does.

        A module can turn a secret into anything, so a side that one has gone into shows no value at all.
        """
        sides = ("old", "new") if self.origins else ("old",) if self.in_state else ()
        masked = self.redactor.mask_changes(changes, *documents)
        for pair in masked.values():
            for side in sides:
                if pair[side] is not None and not isinstance(pair[side], bool):
                    pair[side] = MASK
        return masked


@dataclass(frozen=True)
class Job:
    name: str  # the step's, with the prefix
    is_apps: bool
    files: Mapping[str, bytes]  # by their path in the step's folder
    dry: bool = False  # nothing may be written, to the cloud or to the cluster
    destroy: bool = False
    secrets: Secrets = field(default_factory=Secrets)
    git: Mapping[str, str] = field(default_factory=dict)  # variables that let git fetch the modules
    cluster: str | None = None
    namespace: str = "argocd"
    charts: Mapping[str, Chart] = field(default_factory=dict)  # by the module's name
    build: Build | None = None  # if the cloud runs it


@dataclass(frozen=True)
class Plan:
    counts: Counts
    changes: Mapping[str, Any]  # old and new, fit to show. Empty only if there is nothing to apply.
    digest: str  # the same for two plans only if they do the same
    basis: str = ""  # what ``Session.basis`` was when it was made
    saved: Mapping[str, bytes] = field(default_factory=dict)  # all that a later session needs to apply it
    outputs: Outputs = field(default_factory=dict)  # after the apply. One not known yet has no ``value``.
    execution: str | None = None  # in the cloud, which waits until it is applied or abandoned
    is_real: bool = True  # otherwise only the files were compared


class PlanExceededError(EstateError):
    """Applying would do more than the plan said, and was stopped short of that. A new plan will show it."""


class Session(Protocol):
    def basis(self) -> str:
        """Changes whenever what the step manages has been changed by a run, or by hand."""

    def plan(self) -> Plan: ...

    def apply(self, saved: Mapping[str, bytes]) -> Outputs:
        """``saved`` is from a plan of this session, or of an earlier one with the same job and basis."""


class Executor(Protocol):
    def open(self, job: Job) -> AbstractContextManager[Session]:
        """Several sessions, of different steps, may be open at once."""
