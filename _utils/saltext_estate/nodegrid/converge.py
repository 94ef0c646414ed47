"""Observe, compare, change, read back."""

from __future__ import annotations

from functools import partial
from typing import Any

from ..core.errors import EstateError, InputError
from ..core.findings import Findings, count
from ..core.results import Outcome
from ..core.waiting import Deadline, retry
from . import (
    changes,
    fields,
    pillar,
    plan,
    reading,
    rules,
    steps,
    syntax,
    transaction,
    unconfirmed,
    unprotected,
)
from .access import Route, check_own_rights
from .config import Safety
from .connection import Connection
from .desired import Desired, Value
from .errors import Conflict, DeviceError, Unreachable
from .export import Export
from .plan import Edit
from .session import Session
from .written import WrittenSecrets


class Convergence:
    """One run towards ``desired``, on a connection that the caller holds."""

    def __init__(self, connection: Connection, desired: Desired, safety: Safety, findings: Findings) -> None:
        self._connection, self._desired, self._safety, self._findings = connection, desired, safety, findings
        self._user = connection.config.username
        self._writer = transaction.Writer(connection, safety, self._verify)
        self._secrets = WrittenSecrets(connection)
        self._held, self._masked = Export(), Export()
        self._planned: dict[tuple[str, bool], Edit] = {}
        self._wrote = False
        self._allowed: dict[tuple[str, bool], Edit] | None = None

    def limit_to(self, dry_run: Convergence) -> None:
        """Refuse any edit that ``dry_run`` did not plan, as one that a rival's change since calls for."""
        self._allowed = dry_run._planned

    def declare_own_password(self) -> None:
        """Also have our own account take ``proxy:password``."""
        password, where = self._connection.config.desired.password, "pillar proxy:password"
        if not password:
            return
        with self._findings.at(where):
            syntax.assignment("password", password)
        listed = self._connection.read(lambda session: session.run(f"ls {fields.ACCOUNTS}"))
        if self._user in [name.removesuffix("/") for name in listed.split()]:
            page = self._desired.pages.setdefault(f"{fields.ACCOUNTS}/{self._user}", {})
            page.setdefault("password", Value(password, where, secret=True))
        else:
            self._findings.warn(
                where, f"{self._user} is not a local account, so this is not set on the device."
            )

    def run(self, test: bool) -> Outcome:
        config = self._connection.config
        pillar.check_own_account(config, self._desired, self._findings)
        self._findings.raise_errors()
        self._connection.secrets |= self._desired.secrets
        try:
            warnings = retry(partial(self._attempt, test), Conflict, Deadline(config.timeouts.conflict))
        except EstateError as err:
            raise self._with_read_back(err) from None
        if self._wrote and (left := self._read_back()):
            raise DeviceError(
                f"{self._connection.session().endpoint}: read back, and the device did not keep "
                f"{changes.names(left)}. Compare with nodegrid.get_settings, and check that "
                "nodegrid:rollback_timeout is not longer than the device's timer.",
                changes=self._report(left),
            )
        edits, session = list(self._planned.values()), self._connection.current()
        if session and session.endpoint != config.desired and not (test and edits):
            warnings.append(
                f"pillar proxy: the device still answers only to proxy:previous, at {session.endpoint}."
            )
        done = (
            f"{'Would change' if test else 'Changed'} {changes.summary(edits)}."
            if edits
            else "Already as declared."
        )
        return {
            "changes": self._report([]),
            "comment": " ".join([done, *self._writer.notes]),
            "warnings": self._findings.warnings + warnings,
        }

    def _attempt(self, test: bool) -> list[str]:
        """Starts from a new export each time, since a rival has changed something. Returns warnings."""
        self._held = unconfirmed.read_confirmed(self._connection, self._observe)
        planned = plan.make(self._desired, self._held, self._user, self._secrets.has)
        planned.findings.raise_errors()
        if self._allowed is not None and (
            unseen := [edit for edit in planned.edits if not edit.repeats(self._allowed.get(edit.identity))]
        ):
            raise EstateError(f"{changes.names(unseen)} changed since the dry run. Start with a new one.")
        # After a conflict, only what was confirmed is left of the earlier plan.
        self._planned = {edit.identity: edit for edit in (*self._writer.confirmed, *planned.edits)}
        if planned.edits:
            self._carry_out(planned.edits, test)
        return planned.findings.warnings

    def _carry_out(self, edits: list[Edit], test: bool) -> None:
        risky = [edit for edit in edits if edit.access]
        check_own_rights(risky, self._held, self._user)
        phases: list[tuple[list[steps.Step], Route | None]] = [
            (steps.build([edit for edit in edits if not edit.access]), None),
            (steps.build(risky), Route(self._connection, risky) if risky else None),
        ]
        protected = self._connection.read(unconfirmed.has_transactions)
        if risky and not protected and not self._safety.allow_unprotected_access_changes:
            raise InputError(
                f"{changes.names(risky)} could lock the proxy out, and this firmware has no transactions "
                "to undo that. Nothing was changed. Upgrade it, or set pillar "
                "nodegrid:allow_unprotected_access_changes to true."
            )
        for section in dict.fromkeys(syntax.section(edit.path) for edit in edits if edit.old):
            self._masked.read(self._connection.read(partial(reading.export_text, arguments=section)))
        if test:
            return
        for edit in edits:
            if syntax.parent(edit.path) == fields.SNMP:  # a delete names the item outside a path
                self._connection.secrets.add(edit.old.get("community", ""))
        self._wrote = True
        for work, route in phases:
            if protected:
                self._writer.write(work, route, partial(self._check_positions, work))
            elif work:
                unprotected.write(self._connection, work, route, self._held)
                self._writer.confirmed += [edit for step in work for edit in step.edits]

    def _observe(self, session: Session) -> Export:
        sections = self._desired.sections
        own = self._desired.pages.get(f"{fields.ACCOUNTS}/{self._user}", {})
        if fields.GROUPS in sections or "user_group" in own:
            sections += [fields.ACCOUNTS, fields.GROUPS]  # to learn what gives us our own rights
        held = reading.observe(session, dict.fromkeys(sections))
        reading.note_bare_items(session, held, [one.path for one in self._desired.removals if not one.match])
        rules.note_defaults(session, held, self._desired)
        return held

    def _check_positions(self, work: list[steps.Step], session: Session) -> None:
        """A rival's commit since our export would make a position mean another item."""
        for path in {syntax.parent(edit.path) for step in work for edit in step.edits}:
            if fields.first_position(path) is not None and self._held.exists(path):
                before, now = self._held, reading.observe(session, [path])
                if [now.pages[item] for item in now.items(path)] != [
                    before.pages[item] for item in before.items(path)
                ]:
                    raise Conflict(f"{session.endpoint}: another writer changed {path} meanwhile.")

    def _verify(self, session: Session, edits: list[Edit], timeout: float) -> None:
        if not edits:
            return
        held = reading.observe(session, dict.fromkeys(syntax.section(edit.path) for edit in edits), timeout)
        ours = {edit.identity for edit in edits}
        if left := [
            edit for edit in plan.make(self._desired, held, self._user).edits if edit.identity in ours
        ]:
            raise DeviceError(f"{session.endpoint}: the device did not keep {changes.names(left)}.")

    def _read_back(self) -> list[Edit]:
        """What still differs. For a secret that cannot be read, our confirmed write is the evidence."""
        held = self._connection.read(self._observe)
        self._secrets.remember(self._writer.confirmed, held)
        return plan.make(self._desired, held, self._user, self._secrets.has).edits

    def _report(self, left: list[Edit]) -> dict[str, Any]:
        return changes.report(list(self._planned.values()), left, self._desired, self._masked)

    def _with_read_back(self, err: EstateError) -> EstateError:
        if not self._wrote or isinstance(err, Unreachable):
            return err
        try:
            report = self._report(self._read_back())
        except EstateError:
            return type(err)(f"{err}\nThe settings could not be read back. Check them with test=True.")
        kept = f"{count(len(report), 'path')} stayed changed, and a new run goes on from there."
        return type(err)(f"{err}\nRead back: {kept if report else 'nothing has changed.'}", changes=report)
