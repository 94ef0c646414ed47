"""Sends messages to the Slack and Teams channels of a config. Nothing here can fail a command."""

from __future__ import annotations

from collections.abc import Sequence
from urllib.parse import quote

from pydantic import SecretStr

from saltext_estate.core.errors import EstateError
from saltext_estate.core.notifications import delivery
from saltext_estate.core.notifications.config import Kind
from saltext_estate.core.notifications.message import make_message
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.config.reporting import MessageType, Notification

_URGENT_KINDS: dict[MessageType, Kind] = {"failure": "failure", "approvals": "approval"}


class Chats:
    """The chats of one account, during one command. A problem becomes one of the account's warnings."""

    def __init__(self, account: Account) -> None:
        self._account = account
        self._notifications = account.definition.config.notifications
        self._failed_names: set[str] = set()  # these get only urgent messages, as each can take long to fail

    def wants(self, message_type: MessageType) -> bool:
        """Return whether any chat gets messages of a type."""
        return any(notification.wants(message_type) for notification in self._notifications)

    def send(self, message_type: MessageType, headline: str, lines: Sequence[str] = ()) -> None:
        """Send a message to each chat that wants its type."""
        account = self._account
        urgent_kind = _URGENT_KINDS.get(message_type)
        for notification in self._notifications:
            if not notification.wants(message_type) or (
                notification.name in self._failed_names and not urgent_kind
            ):
                continue
            where = f"notification {notification.name}"
            try:
                url = self._build_url(notification, where)
                cloud = account.cloud
                title = f"{notification.context} Infralib {account.prefix}: {headline}".strip()
                body = [
                    *lines,
                    f"Account {cloud.account} in {cloud.region}, run by the minion {account.opts['id']}.",
                ]
                title, *body = account.redactor.mask_known_secrets([title, *body])
                message = make_message([urgent_kind] if urgent_kind else [], title, body)
                problems = delivery.deliver(account.opts, {where: url}, message)
            except EstateError as error:
                account.log_masked_failure(error)
                problems = [str(error)]
            if problems:
                self._failed_names.add(notification.name)
                account.warnings += [f"Not notified: {problem}" for problem in problems]

    def _build_url(self, notification: Notification, where: str) -> SecretStr:
        """Return the URL by which Apprise knows a chat. It takes that of a Teams workflow as it is."""
        resolve = self._account.resolve_parameter_tags
        if notification.teams:
            return SecretStr(resolve(notification.teams.webhook_url, where))
        assert notification.slack
        token = quote(resolve(notification.slack.token, where).strip(), safe="")
        channel = quote(f"+{resolve(notification.slack.channel_id, where)}", safe="")  # + marks an id
        return SecretStr(f"slack://{token}/{channel}?image=no&footer=no")
