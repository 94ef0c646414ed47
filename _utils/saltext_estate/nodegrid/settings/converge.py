"""Takes a device to its declared settings: export, compare, change, and read back."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Callable, Iterable
from functools import partial

from saltext_estate.core.config.diagnostics import Diagnostics, format_count
from saltext_estate.core.errors import EstateError, InputError, log_failure
from saltext_estate.core.plan import enforcement
from saltext_estate.core.plan.changes import Change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.plan.result import Result
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.nodegrid import addresses, pillar
from saltext_estate.nodegrid.config import SafetyConfig
from saltext_estate.nodegrid.errors import DeviceError, UnreachableError, WriteConflictError
from saltext_estate.nodegrid.ports.placement import place_ports
from saltext_estate.nodegrid.removal.leftovers import RemovalPlanner
from saltext_estate.nodegrid.removal.obstacles import ObstacleFinder
from saltext_estate.nodegrid.removal.tracking import Tracker
from saltext_estate.nodegrid.transport import queries
from saltext_estate.nodegrid.transport.connection import Connection
from saltext_estate.nodegrid.transport.session import Session

from . import change_report, open_transactions, planner, rule_defaults
from .checks import mistakes, paths
from .desired import DeclaredValue, DesiredSettings
from .planning.edits import Edit, EditIdentity, Plan, new_port_names
from .secret_digests import SecretDigests
from .text import fields, lists, masking, port_table, syntax
from .text.export import Export, Page
from .writing import cli_steps, tables, transaction, without_transactions
from .writing.lockout import AccessRoute, check_own_permissions

log = logging.getLogger(__name__)


def _item_pages(export: Export, list_path: str) -> list[Page]:
    return [export.pages[item] for item in export.item_paths(list_path) if item in export.pages]


class Convergence:
    """One dry or real run towards ``desired``, on a connection that the caller has locked."""

    def __init__(
        self,
        connection: Connection,
        desired: DesiredSettings,
        safety: SafetyConfig,
        diagnostics: Diagnostics,
        *,
        bind_old_values: bool = False,
        open_tracker: Callable[[str], Tracker] | None = None,
    ) -> None:
        """
        With ``bind_old_values``, a field that another user writes after the dry run is not in its plan.

        ``open_tracker`` takes the unit's serial number. It needs ``desired`` to be the device's whole pillar.
        """
        self._bind_old_values = bind_old_values
        self._connection = connection
        self._declared = desired
        self._placed = desired  # with each port under its physical port
        self._desired = desired  # likewise, and with the removals that this run makes
        self._open_tracker = open_tracker
        self._tracker: Tracker | None = None
        self._removal_planner: RemovalPlanner | None = None  # of the last attempt, if it had leftovers
        self._removals: dict[EditIdentity, Change] = {}  # of all attempts
        self._safety = safety
        self._diagnostics = diagnostics
        self._user = connection.config.username
        self._writer = transaction.TransactionWriter(connection, safety, self._verify)
        self._secret_digests = SecretDigests(connection)
        self._current = Export()  # the settings that the plan was made from, with secrets in clear
        self._masked_export = Export()  # the changed sections again, as the device masks them
        self._masked_sections: set[str] = set()
        self._planned: dict[EditIdentity, Edit] = {}
        self._has_written = False

    def declare_own_password(self) -> None:
        """Add ``proxy:password`` to the desired settings, as the password of the proxy's own account."""
        password = self._connection.config.desired_endpoint.password
        location = "pillar proxy:password"
        if not password:
            return
        with self._diagnostics.catch_at(location):
            syntax.format_assignment("password", password)  # raises if the password cannot be typed
        accounts = self._connection.read_with_reconnect(lambda session: session.run(f"ls {fields.ACCOUNTS}"))
        if self._user in [name.removesuffix("/") for name in accounts.split()]:
            path = f"{fields.ACCOUNTS}/{self._user}"
            page = dict(self._declared.pages.get(path, {}))
            page.setdefault("password", DeclaredValue(password, location, is_secret=True))
            self._declared = dataclasses.replace(self._declared, pages=self._declared.pages | {path: page})
        else:
            self._diagnostics.warn(
                location, f"{self._user} is not a local account, so this is not set on the device."
            )

    def run(self, test: bool) -> Result:
        """Make the changes, or with ``test`` only plan them. An error carries the changes that were kept."""
        recorder = Recorder(addresses.SYSTEM, self._connection.device_id, test)
        config = self._connection.config
        pillar.check_own_account(config, self._declared, self._diagnostics)
        self._diagnostics.raise_errors()
        self._connection.secrets |= self._declared.secrets
        try:
            warnings = retry_until(
                Deadline(config.timeouts.conflict),
                partial(self._attempt, recorder),
                also_on=(WriteConflictError,),
            )
        except EstateError as error:
            if self._has_written and self._removal_planner:
                self._removal_planner.drop_deleted(self._writer.confirmed)
            if self._has_written and not isinstance(error, UnreachableError):
                self._add_read_back(recorder, error)
            raise
        remaining = self._read_back() if self._has_written else []
        if remaining:
            raise DeviceError(
                f"{self._connection.get_session().endpoint}: read back, and the device did not keep "
                f"{change_report.format_edit_names(remaining)}. Compare with nodegrid.get_settings, and "
                "check that nodegrid:rollback_timeout is not longer than the device's timer.",
                changes=self._describe(recorder, self._planned.values(), remaining),
            )
        edits = list(self._planned.values())
        session = self._connection.current_session()
        if session and session.endpoint != config.desired_endpoint and not (test and edits):
            warnings.append(
                f"pillar proxy: the device still answers only to proxy:previous, at {session.endpoint}."
            )
        changes = self._describe(recorder, edits)
        sentences = []
        if edits:
            sentences = [f"{'Would change' if test else 'Changed'} {change_report.summarize_edits(edits)}."]
        if self._removal_planner:
            left = self._removal_planner.finish()
            changes += left.changes
            warnings += left.warnings
            sentences += filter(None, [left.comment])
        comment = " ".join([*(sentences or ["Already as declared."]), *self._writer.notes])
        return Result(comment, changes, self._diagnostics.warnings + warnings)

    def _attempt(self, recorder: Recorder) -> list[str]:
        """Export, plan and write, and return the warnings. A retry after a conflict needs a new export."""
        self._desired = self._declared
        self._current = open_transactions.read_confirmed(self._connection, self._read_settings)
        self._masked_sections.clear()
        self._masked_export.ports = self._current.ports
        plan, warnings = self._plan_declared()
        if self._tracker:
            self._tracker.desired = self._placed
            self._tracker.track_state(self._current, plan, self._writer.confirmed)
            plan = self._add_removals(self._tracker, plan, recorder.dry_run)
        self._log_plan(plan.edits)
        changes = self._check_against_saved_plan(recorder, plan.edits)
        # After a conflict, only what was confirmed is left of the earlier plan.
        self._planned = {edit.identity: edit for edit in (*self._writer.confirmed, *plan.edits)}
        if plan.edits:
            self._check_and_write(recorder, plan, changes)
        return warnings + plan.diagnostics.warnings

    def _plan_declared(self) -> tuple[Plan, list[str]]:
        """Return the plan without removals, and the warnings of the checks. Raises for any mistake."""
        diagnostics = Diagnostics()
        self._placed = place_ports(self._declared, self._current, diagnostics)
        self._desired = self._placed
        plan = self._make_plan(self._placed, self._current)
        diagnostics.errors += plan.diagnostics.errors
        if not self._placed.has_device_order:  # a restore has left out what this unit lacks
            find = partial(
                mistakes.find_mistakes, desired=self._placed, current=self._current, edits=plan.edits
            )
            findings = self._connection.read_with_reconnect(find)
            diagnostics.errors += findings.errors
            diagnostics.warnings += findings.warnings
        diagnostics.raise_errors()
        return plan, diagnostics.warnings

    def _make_plan(self, desired: DesiredSettings, export: Export) -> Plan:
        return planner.make_plan(desired, export, self._user, self._secret_digests.was_written)

    def _add_removals(self, tracker: Tracker, declared_plan: Plan, dry_run: bool) -> Plan:
        """Return the plan with the removals that this run makes, and add them to the desired settings."""
        leftovers = tracker.find_leftovers(self._current, declared_plan.locations)
        self._removal_planner = None
        if not leftovers:
            return declared_plan
        make_plan = partial(self._make_plan, export=self._current)
        self._removal_planner = RemovalPlanner(
            Recorder(addresses.SYSTEM, self._connection.device_id, dry_run),
            tracker.record,
            self._placed,
            self._current,
            make_plan,
            self._read_masked,
            ObstacleFinder(self._connection, self._safety, self._current, self._placed.relied_names).find,
        )
        self._desired = self._removal_planner.plan(leftovers, declared_plan)
        self._removals |= self._removal_planner.changes
        return make_plan(self._desired)

    def _read_masked(self, edits: Iterable[Edit]) -> Export:
        """Export the sections in which ``edits`` replace values, as the device masks them, only once."""
        for section in dict.fromkeys(syntax.section(edit.path) for edit in edits if edit.old):
            if section not in self._masked_sections:
                read_masked = partial(queries.read_export_text, arguments=section)
                self._masked_export.add_text(self._connection.read_with_reconnect(read_masked))
                self._masked_sections.add(section)
        return self._masked_export

    def _log_plan(self, edits: list[Edit]) -> None:
        endpoint = self._connection.config.desired_endpoint
        log.debug(
            "%s: compared %d declared paths, and planned %d edits",
            endpoint,
            len(self._desired.pages),
            len(edits),
        )
        for edit in edits:
            kind = "access" if edit.affects_access else "ordinary"
            names = masking.mask_for_log(change_report.format_edit_names([edit]))
            log.debug("%s: %s edit: %s %s", endpoint, kind, edit.action, names)

    def _check_against_saved_plan(self, recorder: Recorder, edits: list[Edit]) -> list[Change]:
        """Return the changes to write, which a dry run has none of. Raises if a saved plan lacks one."""
        self._read_masked(edits)
        if recorder.dry_run:
            return []
        changes = self._describe(recorder, edits)
        state_now = "The work stopped before that." if self._has_written else "No setting was changed."
        forgotten = self._removal_planner.forgotten if self._removal_planner else []
        enforcement.require_planned([*changes, *forgotten], state_now)
        return changes

    def _check_and_write(self, recorder: Recorder, plan: Plan, changes: list[Change]) -> None:
        """Make every check, in a dry run too. Then write the ordinary edits, and last the access edits."""
        edits = plan.edits
        access_edits = [edit for edit in edits if edit.affects_access]
        check_own_permissions(access_edits, self._current, self._user)
        ordinary_steps = cli_steps.build_steps([edit for edit in edits if not edit.affects_access])
        access_steps = cli_steps.build_steps(access_edits)
        access_route = AccessRoute(self._connection, access_edits) if access_edits else None
        has_transactions = self._connection.read_with_reconnect(open_transactions.has_transactions)
        if access_edits and not has_transactions and not self._safety.allow_unprotected_access_changes:
            raise InputError(
                f"{change_report.format_edit_names(access_edits)} could lock the proxy out, and this "
                "firmware has no transactions to undo that. Nothing was changed. Upgrade it, or set pillar "
                "nodegrid:allow_unprotected_access_changes to true."
            )
        if recorder.dry_run:
            return
        for edit in edits:
            if syntax.parent(edit.path) == fields.SNMP:  # a delete names the item outside a path
                self._connection.secrets.add(edit.old.get("community", ""))
        if self._tracker:
            self._tracker.track_edits(self._current, self._masked_export, plan)
        self._has_written = True
        for steps, route in ((ordinary_steps, None), (access_steps, access_route)):
            if steps:
                recorder.apply_all(
                    [change for change in changes if change.disruptive == bool(route)],
                    partial(self._write, steps, route, has_transactions),
                )

    def _write(self, steps: list[cli_steps.Step], route: AccessRoute | None, has_transactions: bool) -> None:
        if has_transactions:
            self._writer.write(steps, route, partial(self._check_positions, steps))
        else:
            without_transactions.write(self._connection, steps, route, self._current)
            self._writer.confirmed += [edit for step in steps for edit in step.edits]

    def _read_settings(self, session: Session) -> Export:
        """Read everything from the device that the planner and the lock-out checks need."""
        sections = self._desired.sections
        own_account = self._desired.pages.get(f"{fields.ACCOUNTS}/{self._user}", {})
        if fields.GROUPS in sections or "user_group" in own_account:
            sections += [fields.ACCOUNTS, fields.GROUPS]  # to learn what gives the proxy its permissions
        if self._open_tracker:
            self._tracker = self._tracker or self._open_tracker(queries.read_serial_number(session))
            sections += self._tracker.sections_to_read()
        try:
            export = queries.read_settings(session, dict.fromkeys(sections))
        except DeviceError:
            diagnostics = Diagnostics()
            paths.check_sections(session, self._declared, diagnostics)
            diagnostics.raise_errors()
            raise
        removals = place_ports(self._desired, export, Diagnostics()).removals
        absent_paths = [removal.path for removal in removals if not removal.match]
        queries.add_empty_items(session, export, absent_paths)
        rule_defaults.add_rule_defaults(session, export, self._desired)
        return export

    def _check_positions(self, steps: list[cli_steps.Step], session: Session) -> None:
        """Raise if a port's name, a numbered list or a table has changed since the export."""
        edited_paths = [edit.path for step in steps for edit in step.edits]
        if any(map(port_table.device_in, edited_paths)):
            new_names = new_port_names(self._writer.confirmed)
            if queries.read_port_table(session).names != self._current.ports.with_names(new_names).names:
                raise WriteConflictError(f"{session.endpoint}: another writer renamed a port meanwhile.")
        for path in set(map(syntax.parent, edited_paths)):
            if (lists.first_position(path) is not None or lists.is_table(path)) and self._current.exists(
                path
            ):
                latest = queries.read_settings(session, [path])
                if _item_pages(latest, path) != _item_pages(self._current, path):
                    raise WriteConflictError(f"{session.endpoint}: another writer changed {path} meanwhile.")

    def _verify(self, session: Session, edits: list[Edit], timeout: float) -> None:
        """Raise ``DeviceError`` unless the device has the values of ``edits``, and its tables' other rows."""
        if not edits:
            return
        sections = dict.fromkeys(syntax.section(edit.path) for edit in edits)
        export = queries.read_settings(session, sections, timeout)
        planned = [edit for edit in self._planned.values() if syntax.section(edit.path) in sections]
        tables.check_rows_kept(session.endpoint, self._current, export, planned)
        plan = planner.make_plan(self._desired, export, self._user)
        identities = {edit.identity for edit in edits}
        remaining = [edit for edit in plan.edits if edit.identity in identities]
        if remaining:
            raise DeviceError(
                f"{session.endpoint}: the device did not keep {change_report.format_edit_names(remaining)}."
            )

    def _read_back(self) -> list[Edit]:
        """Return the edits that are still needed. An unreadable secret is done once it is confirmed."""
        export = self._connection.read_with_reconnect(self._read_settings)
        self._secret_digests.remember(self._writer.confirmed, export)
        plan = self._make_plan(self._desired, export)
        if self._tracker:
            self._tracker.track_state(export, plan, self._writer.confirmed)
        remaining = plan.edits
        log.debug(
            "%s: read back, and %d edits remain", self._connection.config.desired_endpoint, len(remaining)
        )
        return remaining

    def _describe(
        self, recorder: Recorder, edits: Iterable[Edit], remaining: Iterable[Edit] = ()
    ) -> list[Change]:
        """Return the changes of ``edits``, removals included, without what ``remaining`` has still to do."""
        edits = list(edits)
        remaining = list(remaining)
        changes = change_report.describe_edits(
            recorder,
            edits,
            remaining,
            self._desired,
            self._masked_export,
            bind_old_values=self._bind_old_values,
            name_of=self._tracker.record.name_of if self._tracker else None,
        )
        unfinished = {edit.identity for edit in remaining if edit.is_removal or edit.restored}
        identities = [edit.identity for edit in edits if edit.is_removal or edit.restored]
        return changes + [self._removals[identity] for identity in identities if identity not in unfinished]

    def _add_read_back(self, recorder: Recorder, error: EstateError) -> None:
        """Add what stayed changed on the device to the message and the changes of ``error``."""
        try:
            error.changes = self._describe(recorder, self._planned.values(), self._read_back())
        except EstateError as read_error:
            log_failure(read_error)
            error.args = (f"{error}\nThe settings could not be read back. Check them with test=True.",)
            return
        state = "nothing has changed."
        if error.changes:
            path_count = format_count(len(error.changes), "path")
            state = f"{path_count} stayed changed, and a new run goes on from there."
        error.args = (f"{error}\nRead back: {state}",)
