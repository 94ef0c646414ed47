"""Defines what every executor takes and returns. A plan may be applied later, by another Salt job."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from saltext_estate.core.plan.changes import Action, Address, Change, Diff, to_salt_changes
from saltext_estate.core.redaction import MASK, Redactor
from saltext_estate.infralib.backend.secret_inputs import SecretOrigin
from saltext_estate.infralib.backend.step_outputs import Outputs
from saltext_estate.infralib.clouds.pipelines import Build, GitLogin


class ChangeCounts(NamedTuple):
    """How many resources a plan affects. A replacement counts as one to add and one to destroy."""

    add: int = 0
    change: int = 0
    destroy: int = 0
    imports: int = 0

    def __str__(self) -> str:
        actions = ("add", "change", "destroy", "import")
        return ", ".join(f"{count} to {action}" for count, action in zip(self, actions, strict=True) if count)


class Chart(NamedTuple):
    """The module, a Helm chart, that an Application deploys."""

    module_type: str
    is_same_at: Callable[[str], bool]  # whether its files are the same at another revision
    read_files: Callable[[], Mapping[str, bytes]]


@dataclass(frozen=True)
class JobSecrets:
    """The secrets that a job's plan and errors must not show."""

    origins: frozenset[SecretOrigin] = frozenset()  # of the secrets that the step reads now
    texts: frozenset[str] = frozenset()  # of those, and of the secrets that it was last applied with
    in_state: bool = False  # whether the step's existing resources may hold a secret
    redactor: Redactor = field(default_factory=Redactor)  # shared by the whole account

    def mask_changes(self, changes: Mapping[str, Any], *documents: Mapping[str, Any]) -> dict[str, Any]:
        """
        Mask old and new values by path, as ``Redactor.mask_changes`` does.

        A module can turn a secret into anything, so a side that one has gone into shows only booleans.
        """
        secret_sides = ("old", "new") if self.origins else ("old",) if self.in_state else ()
        masked_changes = self.redactor.mask_changes(changes, *documents)
        for change in masked_changes.values():
            for side in secret_sides:
                if change[side] is not None and not isinstance(change[side], bool):
                    change[side] = MASK
        return masked_changes


@dataclass(frozen=True)
class StepJob:
    """A rendered step, with everything else that an executor needs to plan and apply it."""

    prefixed_step: str  # such as dev-net
    is_apps: bool
    files: Mapping[str, bytes]  # by path in the step's folder
    dry_run: bool = False  # nothing may be written, to the cloud or to the cluster
    destroy: bool = False
    secrets: JobSecrets = field(default_factory=JobSecrets)
    git_variables: Mapping[str, str] = field(default_factory=dict)  # that let git fetch the modules
    registry_logins: Sequence[GitLogin] = ()  # that let OpenTofu fetch those of OCI sources
    cluster: str | None = None  # the name of an Argo CD step's Kubernetes cluster
    namespace: str = "argocd"
    charts: Mapping[str, Chart] = field(default_factory=dict)  # by module name
    build: Build | None = None  # set if a cloud pipeline runs the step


@dataclass(frozen=True)
class PlannedChange:
    """One change in a step's plan. The engine gives it an address and fingerprints."""

    action: Action
    path: tuple[str, ...]  # its keys in the step's ``changes``
    attributes: Mapping[str, Diff]  # masked; the name "" stands for the thing as a whole
    details: Mapping[str, Diff] = field(default_factory=dict)  # more attributes, which ``changes`` leaves out
    desired: Mapping[str, Any] = field(default_factory=dict, repr=False)  # what it sets, unmasked
    identity: Any = field(default=None, repr=False)
    importing: bool = False
    resource: str = ""  # its address in Terraform, if it has one

    @property
    def name(self) -> str:
        """Its name within the step."""
        return self.resource or "/".join(self.path)


def nest_changes(planned_changes: Iterable[PlannedChange]) -> dict[str, Any]:
    """Return a step's ``changes``, in the form that Salt returns and that a pending plan stores."""
    return to_salt_changes(
        Change(Address("", ""), planned.action, planned.attributes, path=planned.path)
        for planned in planned_changes
    )


@dataclass(frozen=True)
class Plan:
    """What applying a step would do."""

    counts: ChangeCounts
    planned_changes: Sequence[PlannedChange]  # empty only if there is nothing to apply
    digest: str  # equal for two plans only if they do the same
    state_digest: str = ""  # the result of ``Session.read_state_digest`` when the plan was made
    files: Mapping[str, bytes] = field(default_factory=dict)  # all that a later session needs to apply it
    outputs: Outputs = field(default_factory=dict)  # after the apply; one not known yet has no ``value``
    execution: str | None = None  # the cloud pipeline's execution, which waits to be applied or abandoned
    is_files_only: bool = False  # nothing was planned: the files were only compared with the bucket's

    @property
    def changes(self) -> dict[str, Any]:
        """The masked old and new values, nested as Salt returns them."""
        return nest_changes(self.planned_changes)


class Session(Protocol):
    """An executor's work on one job."""

    def read_state_digest(self) -> str:
        """Return a digest that changes whenever the step's state is changed, by a run or by hand."""

    def plan(self) -> Plan:
        """Return what an apply would do now."""

    def apply(self, plan_files: Mapping[str, bytes]) -> Outputs:
        """
        Apply a plan of this session, or of an earlier one with the same job and state digest.

        Raises PlanExceededError if it has to stop because it would do more. A new plan will show that.
        """


class Executor(Protocol):
    """A way to plan and apply steps."""

    def open(self, job: StepJob) -> AbstractContextManager[Session]:
        """Start a session for a job. Sessions for different steps may be open at the same time."""
