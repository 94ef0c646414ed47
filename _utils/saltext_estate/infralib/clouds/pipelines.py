"""What the engine needs from a cloud that runs the steps itself, on Infralib's base images."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from saltext_estate.core.plan.recorder import Recorder

# waiting: planned, and neither approved nor rejected.
# approved: somebody else has approved it, but we still have to start the apply.
# ended: failed, stopped, rejected, expired, superseded, or not found.
Phase = Literal["waiting", "approved", "applying", "applied", "ended"]
LogCallback = Callable[[str], None]  # receives each line of a job's log once, in order


class Network(NamedTuple):
    """The VPC in which a step's jobs run."""

    id: str
    subnets: tuple[str, ...]
    security_groups: tuple[str, ...]


@dataclass(frozen=True)
class GitLogin:
    """A login for a git repository or a registry. A cloud's job only refers to them in its secret store."""

    url: str
    username: str
    password: str = field(repr=False)

    @property
    def url_hash(self) -> str:
        """The URL's 32-bit FNV-1a hash, by which the agent names the login's secrets and variables."""
        digest = 0x811C9DC5
        for byte in self.url.encode():
            digest = (digest ^ byte) * 0x01000193 % 2**32
        return f"{digest:x}"


@dataclass(frozen=True)
class Build:
    """The image, variables, network and git logins with which the cloud runs one step."""

    name: str  # of the step, with the prefix
    is_apps: bool  # whether it is an argocd-apps step
    image: str | None  # from the config; without it, ``default_image`` comes from the cloud's usual registry
    default_image: str  # such as entigolabs/entigo-infralib-aws
    tag: str
    variables: Mapping[str, str]  # all but COMMAND, the logins, and those that name the cloud and the bucket
    network: Network | None = None
    logins: tuple[GitLogin, ...] = ()
    destroy: bool = False

    def command(self, stage: Literal["plan", "apply"], destroy: bool) -> str:
        """Return the base image's COMMAND for a stage, such as ``argocd-plan-destroy``."""
        command = f"argocd-{stage}" if self.is_apps else stage
        return f"{command}-destroy" if destroy else command


class IdentityOptions(NamedTuple):
    """The options of ``service_account``, with the agent's names."""

    trust_role: str | None = None  # who may act as the identity, which then needs no key
    rotate_credentials: bool = False  # replace its keys, or whom it trusts
    remove_user: bool = False  # with ``trust_role``, delete its keys, and on AWS their user


class Pipelines(Protocol):
    """
    Creates, runs and deletes one prefix's pipelines. Several steps may be driven at once.

    Every method that takes ``recorder`` is idempotent, and only reads in a dry run.
    """

    def exist(self) -> bool:
        """Return whether any step of this prefix has a pipeline."""

    def ensure_shared_resources(self, recorder: Recorder) -> None:
        """Create or repair what all steps share, except for the bucket and the lock table."""

    def ensure_step(self, build: Build, recorder: Recorder) -> None:
        """Create or update one step's jobs and pipelines. The step's files must be in the bucket already."""

    def plan(self, build: Build, on_log_line: LogCallback, has_plan_summary: Callable[[], bool]) -> str:
        """
        Run a plan and return the execution's id once it waits for approval. Raise if the plan fails.

        An older execution that waits is stopped first, and one that is applying is awaited. A log may arrive
        late, so it is read until ``has_plan_summary`` returns True, or for a limited time after the plan.
        """

    def get_phase(self, build: Build, execution_id: str) -> Phase:
        """Return how far an execution has come, without changing anything."""

    def apply(self, build: Build, execution_id: str, on_log_line: LogCallback) -> None:
        """Approve, start and await the apply, skipping what has happened already. Raise if it fails."""

    def abandon(self, step: str, execution_id: str) -> None:
        """Stop an execution that waits, so that nobody can approve it. ``step`` includes the prefix."""

    def ensure_agent_jobs(self, version: str, recorder: Recorder) -> None:
        """Create or update the two jobs that run the agent's image, and start the run job if they changed."""

    def find_agent_schedule(self) -> str | None:
        """Return the name of an enabled schedule that starts the agent, or None."""

    def ensure_log_encryption(self, key: str, recorder: Recorder) -> None:
        """Ensure that new lines in the jobs' logs are encrypted with a ``kms`` module's key."""

    def get_console_url(self, step: str) -> str:
        """Return the address of a step's pipeline in the cloud's console. ``step`` includes the prefix."""

    def ensure_service_account(self, options: IdentityOptions, recorder: Recorder) -> str:
        """Create or repair the CI/CD identity. Return a sentence on how to use it, never its key."""

    def remove_resources(self, with_service_account: bool, recorder: Recorder) -> list[str]:
        """Delete all of this prefix's resources except the bucket. Go on after errors, and return them."""

    def remove_bucket(self, recorder: Recorder) -> list[str]:
        """Delete the bucket with every object version, and its config's passwords. Return the errors."""
