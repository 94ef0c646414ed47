"""Models the parts of the agent's config that report on a run: its notifications and destinations."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, model_validator

from saltext_estate.core.config.validation import wrap_in_list

from .fields import AgentModel, Line, Secret, Text, check_login

MessageType = Literal[
    "started", "success", "failure", "progress", "approvals", "modules", "sources", "schedule"
]

_SSH_URL = re.compile(r"ssh://\w|[\w.-]+@[\w.-]+:")


class Slack(AgentModel):
    """A Slack channel."""

    token: Secret
    """The token of a bot that may post there."""
    channel_id: Line
    """The channel's id, such as `C0123456789`."""


class Teams(AgentModel):
    """A Teams channel."""

    webhook_url: Secret
    """The URL of a Teams workflow that posts there."""


class Notification(AgentModel):
    """A chat, and the types of message that it gets."""

    name: Text
    """A name that is unique among the notifications."""
    context: Text = ""
    """Text that starts each message."""
    message_types: Annotated[list[MessageType], BeforeValidator(wrap_in_list)] = []
    """By default `approvals` and `failure`."""
    slack: Slack | None = None
    teams: Teams | None = None
    api: dict[Text, Any] | None = None
    """Not supported: it gets a warning, and no messages."""

    def wants(self, message_type: MessageType) -> bool:
        """Return whether this chat gets messages of a type."""
        return not self.api and message_type in (self.message_types or ("approvals", "failure"))

    @model_validator(mode="after")
    def _check_one_service(self) -> Notification:
        if sum(map(bool, (self.slack, self.teams, self.api))) != 1:
            raise ValueError("give either slack or teams.")
        return self


class GitDestination(AgentModel):
    """A git repository, and the login that may push to it."""

    url: Line
    """An `https://` URL, or for `key` an SSH address."""
    key: Secret | None = None
    """A private SSH key."""
    key_password: Secret | None = None
    """The passphrase of that key."""
    insecure_host_key: bool = False
    """Accept any SSH host key. By default it must be in the minion's known hosts."""
    username: Text | None = None
    """The user name for `https://`."""
    password: Secret | None = None
    """The password or token for `https://`."""
    author_name: Line = "Entigo Infralib Agent"
    """The name of the commits' author."""
    author_email: Line = "no-reply@localhost"
    """The address of the commits' author."""
    insecure: bool = False
    """Do not verify the server's certificate."""
    ca_file: Text | None = None
    """A file that must exist in `ca-certificates`. Every file there is trusted."""

    @property
    def is_ssh(self) -> bool:
        """Whether the repository is reached over SSH."""
        return bool(_SSH_URL.match(self.url))

    @model_validator(mode="after")
    def _check_combination(self) -> GitDestination:
        if not (self.is_ssh or self.url.startswith(("https://", "http://"))):
            raise ValueError("url needs to start with https:// or ssh://, or to be like git@HOST:PATH.")
        if re.match(r"\w+://[^/]*:[^/]*@", self.url):
            raise ValueError("url holds a password, which would be stored. Use username and password.")
        if self.password if self.is_ssh else self.key:
            raise ValueError("key needs an SSH url, and password an https:// one.")
        check_login(self.username, self.password)
        return self


class Destination(AgentModel):
    """A place that gets a copy of each step's files."""

    name: Text
    """A name that is unique among the destinations."""
    git: GitDestination
