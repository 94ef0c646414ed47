"""What the engine needs of a cloud that runs the steps itself, on Infralib's base images."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from saltext_estate.core.plan.edits import Edits

# waiting: planned, and not decided. approved: by somebody else, but the apply has to be started by us.
# ended: failed, stopped, rejected, expired, superseded, or not to be found.
Phase = Literal["waiting", "approved", "applying", "applied", "ended"]
LogCallback = Callable[[str], None]  # is given each line of a log once, in order


class Network(NamedTuple):
    id: str
    subnets: tuple[str, ...]
    security_groups: tuple[str, ...]


@dataclass(frozen=True)
class GitLogin:
    """For git. The cloud keeps it in its secret store, and a job only refers to it."""

    url: str
    username: str
    password: str = field(repr=False)

    @property
    def url_hash(self) -> str:
        """The agent's name for it: the URL's 32-bit FNV-1a."""
        found = 0x811C9DC5
        for byte in self.url.encode():
            found = (found ^ byte) * 0x01000193 % 2**32
        return f"{found:x}"


@dataclass(frozen=True)
class Build:
    """How one step is run."""

    name: str  # the step's, with the prefix
    is_apps: bool
    image: str | None  # as configured. Otherwise the cloud's own registry has ``default_image``.
    default_image: str  # such as entigolabs/entigo-infralib-aws
    tag: str
    variables: Mapping[str, str]  # all but COMMAND, the logins, and those that name the cloud and the bucket
    network: Network | None = None
    logins: tuple[GitLogin, ...] = ()
    destroy: bool = False

    def command(self, stage: Literal["plan", "apply"], destroy: bool) -> str:
        command = f"argocd-{stage}" if self.is_apps else stage
        return f"{command}-destroy" if destroy else command


class Pipelines(Protocol):
    """Steps may be driven at once. What takes ``edits`` is idempotent, and only reads in a dry run."""

    def exist(self) -> bool:
        """Whether this prefix has the pipeline of any step."""

    def ensure_shared_resources(self, edits: Edits) -> None:
        """Ensure what all steps share, but for the bucket and the lock table."""

    def ensure_step(self, build: Build, edits: Edits) -> None:
        """Ensure one step's jobs and pipelines. Its files are in the bucket by then."""

    def plan(self, build: Build, follow: LogCallback, is_whole: Callable[[], bool]) -> str:
        """
        Make one execution plan, and return its id once it waits. Raises if the plan fails.

        An older one that waits is stopped, and one that applies is awaited. The log is followed until
        ``is_whole``, or for a while longer than the plan if it is late.
        """

    def get_phase(self, build: Build, execution: str) -> Phase:
        """Only reads."""

    def apply(self, build: Build, execution: str, follow: LogCallback) -> None:
        """Do what is left of approving, starting and awaiting it, but never twice. Raises if it fails."""

    def abandon(self, name: str, execution: str) -> None:
        """So that nobody can approve it any more. One that has ended is fine. ``name`` is as in ``Build``."""

    def ensure_agent_jobs(self, version: str, edits: Edits) -> None:
        """Ensure the two jobs that run the agent's image. If they were made or changed, start the run job."""

    def find_agent_schedule(self) -> str | None:
        """The name of a live schedule that starts the agent."""

    def ensure_service_account(self, edits: Edits) -> str:
        """Ensure the CI/CD identity with a stored key. Returns where the key is, and never the key."""

    def remove_resources(self, service_account: bool, edits: Edits) -> list[str]:
        """Delete all that this prefix has but its bucket, and return every error. It goes on after one."""

    def remove_bucket(self, edits: Edits) -> list[str]:
        """With every version of every object, and the passwords that its config refers to."""
