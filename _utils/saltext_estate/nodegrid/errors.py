"""The errors of a Nodegrid device: one class for each failure that a caller handles differently."""

from __future__ import annotations

from saltext_estate.core.errors import EstateError


class UnreachableError(EstateError):
    """The login failed, but no password was refused. Trying again is harmless."""


class JumpHostBusyError(UnreachableError):
    """A jump host closed the connection before its login, as sshd does with those over ``MaxStartups``."""


class LoginRejectedError(EstateError):
    """The device refused the credentials. Trying again could lock the account."""


class PasswordExpiredError(EstateError):
    """The password is right, but the device requires a new one first."""


class HostKeyError(EstateError):
    """The host key is unknown or has changed. No credential was sent."""


class ConnectionLostError(EstateError):
    """The connection ended, and the command under way may or may not have run."""

    output = ""  # what arrived before the connection ended, unmasked


class PromptTimeoutError(ConnectionLostError):
    """No prompt came in time, so the connection was closed."""


class DeviceError(EstateError):
    """The device answered with an error."""

    output = ""  # the device's error lines, unmasked


class MissingCommandError(DeviceError):
    """The firmware has no such command, or does not offer it to this account."""


class WriteConflictError(DeviceError):
    """Another writer has changed the settings or holds a transaction. Our change was not applied."""


class ConsoleError(EstateError):
    """The work on a port's console failed. The first line of the message quotes no command or output."""


class ConsoleEndedError(ConsoleError):
    """The unit refused the console or has ended it, so keys would now reach its own CLI."""
