"""Runs commands or steps on the consoles of one unit, over one login."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from saltext_estate.core.config import secrets, validation
from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.plan.result import Result
from saltext_estate.nodegrid.api import Nodegrid
from saltext_estate.nodegrid.errors import ConnectionLostError, ConsoleEndedError, ConsoleError
from saltext_estate.nodegrid.transport.connection import Connection

from . import outlets, pillar_keys, ports
from .config import check_typeable
from .equipment.attachment import Attachment, PortBusyError, UnitKeys
from .equipment.dialogue import Dialogue, tidy
from .equipment.login import Login, LoginMemory
from .equipment.work import Work
from .known_secrets import KnownSecrets
from .ports import Port
from .request import ConsoleRequest

log = logging.getLogger(__name__)


@dataclass
class ConsoleRun:
    """How the work on one port ended. Everything in it is masked."""

    port: Port | None  # None if the unit has no such port
    result: Result  # for a failure, its comment says why
    # Each has `command` and `output`. They are there after a failure too.
    outputs: list[dict[str, str]] = field(default_factory=list)

    def to_salt(self) -> dict[str, Any]:
        """Return the run as ``nodegrid.console`` returns it."""
        return {
            **(self.port.identify() if self.port else {}),
            "results": self.outputs,
            **self.result.to_salt(),
        }

    def to_error(self) -> EstateError:
        """Return the error for a failed run. Its message ends with the output so far."""
        transcript = [f"> {entry['command']}\n{entry['output']}".rstrip() for entry in self.outputs]
        lines = [self.result.comment, *self.result.warnings, *(["Output so far:"] if transcript else [])]
        error_class = InputError if self.result.invalid else EstateError
        return error_class("\n".join(lines + transcript), changes=self.result.changes)


def run_on_ports(
    device: Nodegrid,
    names: Sequence[str],
    request: ConsoleRequest,
    expected_ports: Mapping[str, str | None] | None = None,
) -> dict[str, ConsoleRun]:
    """
    Do ``request`` on each port in turn, and return the runs by the name or physical port that was given.

    A failure on one port does not stop the others. This raises only if the unit's ports cannot be listed.
    With ``expected_ports``, a name that is on another physical port than it says there is a failure.
    """
    known_secrets = KnownSecrets(device)
    runs = {}
    with device.lock() as connection:
        all_ports = connection.read_with_reconnect(ports.read_ports)
        endpoint = connection.get_session().endpoint
        for name in dict.fromkeys(names):
            port = None
            try:
                port = ports.find_port(endpoint, all_ports, name)
                if expected_ports and port.physical_port != expected_ports[name]:
                    raise InputError(f"{endpoint}: {name} has just moved to another port. Nothing was sent.")
                runs[name] = _PortRun(device, connection, port, request, known_secrets).run()
            except EstateError as error:
                runs[name] = ConsoleRun(port, error.to_result())
                runs[name].result.comment = known_secrets.mask(str(error))
    return runs


def run_on_port(device: Nodegrid, port_name: Any, request: ConsoleRequest) -> dict[str, Any]:
    """Do ``request`` on one port, and return what ``nodegrid.console`` does. Raises if it fails."""
    name = ports.parse_port_argument(port_name)
    run = run_on_ports(device, [name], request)[name]
    if not run.result.ok:
        raise run.to_error()
    return run.to_salt()


class _PortRun:
    """A request on one port: the checks, the console, and leaving both sides as they should be."""

    _dialogue: Dialogue
    _login: Login

    def __init__(
        self,
        device: Nodegrid,
        connection: Connection,
        port: Port,
        request: ConsoleRequest,
        secrets: KnownSecrets,
    ) -> None:
        """Read the port's pillar and settings."""
        self._connection = connection
        self._port = port
        self._request = request
        self._secrets = secrets
        pillar_config = pillar_keys.load_config(device.pillar, port.physical_port)
        self._config = pillar_keys.override(pillar_config, request.overrides)
        self._step_secrets = {
            step.secret: self._read_step_secret(device, step.secret) for step in request.steps if step.secret
        }
        self._page = connection.read_with_reconnect(
            lambda session: ports.read_port_page(session, port, "access")
        )
        self._endpoint = connection.get_session().endpoint
        self._memory = LoginMemory(connection.memory, port)
        self._work: Work | None = None
        self._warnings: list[str] = []

    def _read_step_secret(self, device: Nodegrid, source: str) -> str:
        try:
            value = (
                source if secrets.is_sdb_address(source) else validation.lookup_path(device.pillar, source)
            )
            return check_typeable(self._secrets.read(value))
        except ValueError as error:  # the source is not quoted: by mistake, it may be the secret itself
            raise InputError(f"steps: secret needs an sdb:// address or a pillar key: {error}") from error

    def run(self) -> ConsoleRun:
        """Do the request, and return how it ended."""
        try:
            unit_keys = self._check_port()
            if self._request.test:
                return self._describe_dry_run()
            self._use_console(unit_keys)
        except PortBusyError as error:
            return self._describe_run(f"{error} {self._explain_busy_port()}")
        except EstateError as error:
            return self._describe_run(str(error).replace(f"{self._endpoint}: ", "", 1))
        return self._describe_run()

    def _check_port(self) -> UnitKeys:
        """Raise for what can be known to fail without connecting, and return the port's special keys."""
        if self._port.mode == "disabled":
            raise ConsoleError("the port's mode is disabled.")
        unit_keys = UnitKeys.from_page(self._page)
        unit_keys.check([*self._request.typed_texts, *self._step_secrets.values()], "a command or step")
        if any(step.outlet for step in self._request.steps):
            outlets.check_switchable(self._connection.get_session(), self._port)
            outlets.read_status(self._connection.get_session(), self._port)
        # Elsewhere the unit itself turns away a second writer, but a dry run does not ask it.
        shares_keyboard = self._page.get("multisession") == self._page.get("read-write_multisession") == "yes"
        if (shares_keyboard or self._request.test) and self._read_users():
            raise PortBusyError("the console is in use.")
        return unit_keys

    def _read_users(self) -> list[str]:
        return self._connection.read_with_reconnect(ports.read_users).get(self._port.name, [])

    def _explain_busy_port(self) -> str:
        users = []
        with suppress(EstateError):
            users = self._read_users()
        if not users:
            return f"Check that {self._connection.config.username} has a read-write grant for the port."
        return (
            f"It is open for {', '.join(users)}. Nothing reached the equipment. "
            f"Wait, or run nodegrid.end_session {self._port.name}."
        )

    def _use_console(self, unit_keys: UnitKeys) -> None:
        if self._request.retry_login:
            self._memory.set_rejected("password", None)
            self._memory.set_rejected("enable_password", None)
        log.debug("%s: opening the console of %s", self._endpoint, self._port)
        attachment = Attachment(self._connection.get_session(), self._port, unit_keys, self._config)
        self._dialogue = Dialogue(attachment, self._config)
        self._warnings = self._dialogue.warnings
        self._login = Login(self._dialogue, self._port, self._memory, self._secrets)
        work = Work(self._dialogue, self._login, has_stored_credentials=bool(self._page.get("username")))
        self._work = work
        try:
            attachment.wait_until_attached()
            if self._request.steps:
                work.run_steps(self._request.steps, self._step_secrets, self._cycle_outlet)
            else:
                work.run_commands(self._request.commands, self._request.ignore_errors)
        finally:
            self._clean_up_uncancelled(work.may_interrupt)

    def _cycle_outlet(self) -> None:
        """Cycle the power from a second login, so that the console sees the boot from its first line."""
        session = self._connection.new_session(self._endpoint, self._connection.config.timeouts.connect)
        try:
            outlets.send_switch(session, self._port, "cycle")
        finally:
            session.close()
        self._login.set_logged_out()

    def _clean_up_uncancelled(self, may_interrupt: bool) -> None:
        """Clean up in a thread of its own, which neither Ctrl-C nor a run's time limit reaches."""
        with ThreadPoolExecutor(1) as executor:
            executor.submit(self._clean_up, may_interrupt).result()

    def _clean_up(self, may_interrupt: bool) -> None:
        """Log out and leave. If the console has ended with this job's login open, connect once more."""
        dialogue = self._dialogue
        try:
            try:
                self._login.clean_up(may_interrupt)
            except (ConsoleEndedError, ConnectionLostError):
                dialogue.attachment.leave()
                if not self._login.is_ours:
                    raise
                unit_keys = self._check_port()
                dialogue.attachment = Attachment(
                    self._connection.get_session(), self._port, unit_keys, self._config
                )
                dialogue.attachment.wait_until_attached()
                dialogue.attachment.wait_until_quiet()
                dialogue.attachment.raise_if_refused()
                dialogue.prompt = None
                self._login.clean_up(may_interrupt)
        except EstateError as error:
            state = "logged in" if self._login.is_ours else "as the commands left it"
            self._warnings.append(f"The equipment may still be {state}: {error}")
        finally:
            dialogue.attachment.leave()

    def _describe_dry_run(self) -> ConsoleRun:
        lines = [*self._request.commands, *map(str, self._request.steps)]
        change = self._port.describe_change(
            self._connection.device_id, "console", None, list(map(self._secrets.mask, lines))
        )
        return ConsoleRun(
            self._port, Result(f"Would run {self._count(len(lines))} on {self._port}", [change])
        )

    def _count(self, number: int) -> str:
        return format_count(number, "step" if self._request.steps else "command")

    def _describe_run(self, failure: str = "") -> ConsoleRun:
        mask = self._secrets.mask
        work = self._work
        outputs = [
            {key: tidy(mask(text)) for key, text in entry.items()} for entry in (work.results if work else [])
        ]
        result = Result(
            f"Ran {self._count(len(outputs))} on {self._port}", warnings=list(map(mask, self._warnings))
        )
        if work and work.sent:
            sent = list(map(mask, work.sent))
            result.changes.append(
                self._port.describe_change(self._connection.device_id, "console", None, sent)
            )
        if failure:
            result.status = "failed"
            result.comment = mask(f"{self._endpoint}: {self._port}: {failure}")
        return ConsoleRun(self._port, result, outputs)
