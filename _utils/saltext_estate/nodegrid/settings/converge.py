"""Observe, compare, change, read back."""

from __future__ import annotations

from functools import partial
from typing import Any

from saltext_estate.core.config.diagnostics import Diagnostics, format_count
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.output.results import Outcome
from saltext_estate.core.waiting import Deadline, retry
from saltext_estate.nodegrid import pillar
from saltext_estate.nodegrid.config import SafetyConfig
from saltext_estate.nodegrid.errors import DeviceError, UnreachableError, WriteConflictError
from saltext_estate.nodegrid.settings.text.export import Export
from saltext_estate.nodegrid.settings.writing.lockout import AccessRoute, check_own_permissions
from saltext_estate.nodegrid.transport import queries
from saltext_estate.nodegrid.transport.connection import Connection
from saltext_estate.nodegrid.transport.session import Session

from . import change_report, open_transactions, planner, rule_defaults
from .desired import DeclaredValue, DesiredSettings
from .planner import Edit
from .secret_digests import SecretDigests
from .text import fields, syntax
from .writing import cli_steps, transaction, without_transactions


class Convergence:
    """One run towards ``desired``, on a connection that the caller holds."""

    def __init__(
        self, connection: Connection, desired: DesiredSettings, safety: SafetyConfig, findings: Diagnostics
    ) -> None:
        self._connection, self._desired, self._safety, self._findings = connection, desired, safety, findings
        self._user = connection.config.username
        self._writer = transaction.TransactionWriter(connection, safety, self._verify)
        self._secrets = SecretDigests(connection)
        self._held, self._masked = Export(), Export()
        self._planned: dict[tuple[str, bool], Edit] = {}
        self._wrote = False
        self._allowed: dict[tuple[str, bool], Edit] | None = None

    def limit_to(self, dry_run: Convergence) -> None:
        """Refuse any edit that ``dry_run`` did not plan, as one that a rival's change since calls for."""
        self._allowed = dry_run._planned

    def declare_own_password(self) -> None:
        """Also have our own account take ``proxy:password``."""
        password, where = self._connection.config.desired_endpoint.password, "pillar proxy:password"
        if not password:
            return
        with self._findings.catch_at(where):
            syntax.format_assignment("password", password)
        listed = self._connection.read_with_reconnect(lambda session: session.run(f"ls {fields.ACCOUNTS}"))
        if self._user in [name.removesuffix("/") for name in listed.split()]:
            page = self._desired.pages.setdefault(f"{fields.ACCOUNTS}/{self._user}", {})
            page.setdefault("password", DeclaredValue(password, where, is_secret=True))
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
            warnings = retry(
                partial(self._attempt, test), WriteConflictError, Deadline(config.timeouts.conflict)
            )
        except EstateError as err:
            raise self._with_read_back(err) from None
        if self._wrote and (left := self._read_back()):
            raise DeviceError(
                f"{self._connection.get_session().endpoint}: read back, and the device did not keep "
                f"{change_report.format_edit_names(left)}. Compare with nodegrid.get_settings, and check that "
                "nodegrid:rollback_timeout is not longer than the device's timer.",
                changes=self._report(left),
            )
        edits, session = list(self._planned.values()), self._connection.current_session()
        if session and session.endpoint != config.desired_endpoint and not (test and edits):
            warnings.append(
                f"pillar proxy: the device still answers only to proxy:previous, at {session.endpoint}."
            )
        done = (
            f"{'Would change' if test else 'Changed'} {change_report.summarize_edits(edits)}."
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
        self._held = open_transactions.read_confirmed(self._connection, self._observe)
        planned = planner.make_plan(self._desired, self._held, self._user, self._secrets.was_written)
        planned.findings.raise_errors()
        if self._allowed is not None and (
            unseen := [
                edit for edit in planned.edits if not edit.is_same_change(self._allowed.get(edit.identity))
            ]
        ):
            raise EstateError(
                f"{change_report.format_edit_names(unseen)} changed since the dry run. Start with a new one."
            )
        # After a conflict, only what was confirmed is left of the earlier plan.
        self._planned = {edit.identity: edit for edit in (*self._writer.confirmed, *planned.edits)}
        if planned.edits:
            self._carry_out(planned.edits, test)
        return planned.findings.warnings

    def _carry_out(self, edits: list[Edit], test: bool) -> None:
        risky = [edit for edit in edits if edit.affects_access]
        check_own_permissions(risky, self._held, self._user)
        phases: list[tuple[list[cli_steps.Step], AccessRoute | None]] = [
            (cli_steps.build_steps([edit for edit in edits if not edit.affects_access]), None),
            (cli_steps.build_steps(risky), AccessRoute(self._connection, risky) if risky else None),
        ]
        protected = self._connection.read_with_reconnect(open_transactions.has_transactions)
        if risky and not protected and not self._safety.allow_unprotected_access_changes:
            raise InputError(
                f"{change_report.format_edit_names(risky)} could lock the proxy out, and this firmware has no transactions "
                "to undo that. Nothing was changed. Upgrade it, or set pillar "
                "nodegrid:allow_unprotected_access_changes to true."
            )
        for section in dict.fromkeys(syntax.section(edit.path) for edit in edits if edit.old):
            self._masked.add_text(
                self._connection.read_with_reconnect(partial(queries.read_export_text, arguments=section))
            )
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
                without_transactions.write(self._connection, work, route, self._held)
                self._writer.confirmed += [edit for step in work for edit in step.edits]

    def _observe(self, session: Session) -> Export:
        sections = self._desired.sections
        own = self._desired.pages.get(f"{fields.ACCOUNTS}/{self._user}", {})
        if fields.GROUPS in sections or "user_group" in own:
            sections += [fields.ACCOUNTS, fields.GROUPS]  # to learn what gives us our own rights
        held = queries.read_settings(session, dict.fromkeys(sections))
        queries.add_empty_items(session, held, [one.path for one in self._desired.removals if not one.match])
        rule_defaults.add_rule_defaults(session, held, self._desired)
        return held

    def _check_positions(self, work: list[cli_steps.Step], session: Session) -> None:
        """A rival's commit since our export would make a position mean another item."""
        for path in {syntax.parent(edit.path) for step in work for edit in step.edits}:
            if fields.first_position(path) is not None and self._held.exists(path):
                before, now = self._held, queries.read_settings(session, [path])
                if [now.pages[item] for item in now.item_paths(path)] != [
                    before.pages[item] for item in before.item_paths(path)
                ]:
                    raise WriteConflictError(f"{session.endpoint}: another writer changed {path} meanwhile.")

    def _verify(self, session: Session, edits: list[Edit], timeout: float) -> None:
        if not edits:
            return
        held = queries.read_settings(
            session, dict.fromkeys(syntax.section(edit.path) for edit in edits), timeout
        )
        ours = {edit.identity for edit in edits}
        if left := [
            edit for edit in planner.make_plan(self._desired, held, self._user).edits if edit.identity in ours
        ]:
            raise DeviceError(
                f"{session.endpoint}: the device did not keep {change_report.format_edit_names(left)}."
            )

    def _read_back(self) -> list[Edit]:
        """What still differs. For a secret that cannot be read, our confirmed write is the evidence."""
        held = self._connection.read_with_reconnect(self._observe)
        self._secrets.remember(self._writer.confirmed, held)
        return planner.make_plan(self._desired, held, self._user, self._secrets.was_written).edits

    def _report(self, left: list[Edit]) -> dict[str, Any]:
        return change_report.build_changes(list(self._planned.values()), left, self._desired, self._masked)

    def _with_read_back(self, err: EstateError) -> EstateError:
        if not self._wrote or isinstance(err, UnreachableError):
            return err
        try:
            report = self._report(self._read_back())
        except EstateError:
            return type(err)(f"{err}\nThe settings could not be read back. Check them with test=True.")
        kept = f"{format_count(len(report), 'path')} stayed changed, and a new run goes on from there."
        return type(err)(f"{err}\nRead back: {kept if report else 'nothing has changed.'}", changes=report)
