"""One error for each failure that a caller handles in its own way."""

from __future__ import annotations

from saltext_estate.core.errors import EstateError


class UnreachableError(EstateError):
    """No login came about, and no password was refused. Trying again is harmless."""


class LoginRejectedError(EstateError):
    """The device refused the credentials. Trying again invites its lockout."""


class PasswordExpiredError(EstateError):
    """The password is right, but the device wants it changed first."""


class HostKeyError(EstateError):
    """The host key is unknown or has changed. No credential was sent."""


class ConnectionLostError(EstateError):
    """The connection is gone, and the command under way may or may not have run."""

    output = ""  # what arrived before the end


class PromptTimeoutError(ConnectionLostError):
    """No prompt came in time, so we closed the connection."""


class DeviceError(EstateError):
    """The device answered with an error."""

    output = ""


class WriteConflictError(DeviceError):
    """Another writer is in the way. Nothing of ours was applied."""
