"""Turns edits into CLI commands and import lines, and sends them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.nodegrid.errors import DeviceError
from saltext_estate.nodegrid.settings.planning.edits import Edit
from saltext_estate.nodegrid.settings.text import dependencies, fields, lists, masking, syntax
from saltext_estate.nodegrid.settings.text.export import Export, Page
from saltext_estate.nodegrid.transport import queries
from saltext_estate.nodegrid.transport.session import Session, find_errors

from . import port_renames, tables

_DEVICE_RIGHTS = "manage_devices_*"
# A group that manages devices may not have these.
_WITHOUT_SYSTEM_RIGHTS = {"configure_system": "no", "configure_user_accounts": "no"}


@dataclass
class Step:
    """
    Edits that must be in the same transaction: commands to run, lines to import, and then further commands.

    The step of a table has only the lines of its own edits. The other rows are read when it is sent.
    """

    edits: list[Edit]
    commands: list[str] = field(default_factory=list, repr=False)
    import_lines: list[str] = field(default_factory=list, repr=False)
    final_commands: list[str] = field(default_factory=list, repr=False)
    renames: list[port_renames.Rename] = field(default_factory=list)  # a step with these has nothing else

    @property
    def path_count(self) -> int:
        """Return how many pages or items the step sends."""
        first_edit = self.edits[0]
        return len(self.edits) + (0 if first_edit.action == "delete" else first_edit.table_size)

    @property
    def line_count(self) -> int:
        """Return how many lines the step sends, apart from a table's other rows."""
        return len(self.commands) + len(self.import_lines) + len(self.final_commands) + 3 * len(self.renames)


def build_steps(edits: list[Edit]) -> list[Step]:
    """Return the steps for ``edits``. Raises ``InputError`` if any value cannot be typed safely."""
    rename_groups = port_renames.group_renames([edit for edit in edits if edit.is_rename])
    steps = [Step(group, renames=port_renames.list_renames(group)) for group in rename_groups]
    for _, grouped_edits in groupby([edit for edit in edits if not edit.is_rename], key=_group_key):
        group = [_build_step(edit) for edit in grouped_edits]
        is_table_import = group[0].edits[0].is_in_table and group[0].edits[0].action != "delete"
        if len(group) > 1 and (is_table_import or any(step.edits[0].action == "change" for step in group)):
            import_lines = [line for step in group for line in step.import_lines]
            group = [Step([step.edits[0] for step in group], group[0].commands, import_lines)]
        steps += group
    return [step for step in steps if step.line_count]


def _group_key(edit: Edit) -> tuple[str, bool]:
    """
    Return a key that is equal for edits which are only safe together.

    The rules of a chain may block us until the last is in place. A new address without its new port, or the
    reverse, leaves the device where pillar does not look for it. The rows of a table share one import, which
    has room for only one new DHCP host.
    """
    parent = syntax.parent(edit.path)
    may_move_device = edit.path == fields.SERVICES or parent == fields.CONNECTIONS
    if edit.action == "change" and edit.affects_access and may_move_device:
        return "move", False
    is_new_host = edit.action == "create" and lists.is_dhcp_host(edit.path)
    if edit.action != "delete" and not is_new_host and (edit.is_in_table or lists.is_rule(edit.path)):
        return parent, False
    return edit.path, edit.action == "delete"


def _build_step(edit: Edit) -> Step:
    path = edit.device_path
    values = edit.to_send
    try:
        if edit.action == "delete":
            return Step([edit], _delete_commands(path))
        if lists.has_encoded_name(edit.path) and "community" in edit.old | values:
            return Step([edit], _community_commands(edit))
        if edit.action == "create" and values.get("manage_devices_permissions") == "yes":
            # Only an import creates the group, and only a set line gives it the right to manage devices.
            set_values, other_values = _split(_WITHOUT_SYSTEM_RIGHTS | values, _DEVICE_RIGHTS)
            return Step([edit], [], _format_lines(path, other_values), _set_commands(path, set_values))
        patterns = fields.same_line_patterns(edit.path) if edit.action == "change" else ""
        set_values, other_values = _split(values, patterns)
        return Step([edit], _set_commands(path, set_values), _format_lines(path, other_values))
    except ValueError as error:
        raise InputError(f"{masking.mask_path(edit.declared_path)}: {error}") from error


def _split(values: Page, patterns: str) -> tuple[Page, Page]:
    """Return the fields that match ``patterns``, and the others."""
    matching = {name: value for name, value in values.items() if fields.matches(name, patterns)}
    return matching, {name: value for name, value in values.items() if name not in matching}


def _format_lines(path: str, values: Page) -> list[str]:
    return [
        f"{syntax.format_path(path)} {syntax.format_assignment(name, value)}"
        for name, value in values.items()
    ]


def _set_commands(path: str, values: Page) -> list[str]:
    return (
        [f"cd {syntax.format_path(path)}", syntax.format_set_line(values), "commit", "cd /"] if values else []
    )


def _delete_commands(path: str) -> list[str]:
    list_path = fields.SNMP if path.startswith(f"{fields.SNMP}/") else syntax.parent(path)
    name = path.removeprefix(f"{list_path}/")
    return [f"delete {syntax.format_path(list_path)} {syntax.format_path(name)}", "commit"]


def _community_commands(edit: Edit) -> list[str]:
    """Return the commands that add an SNMP community, or add it anew, without the need for a path to it."""
    values = edit.old | edit.to_send
    set_lines = [syntax.format_set_line({name: values[name]}) for name in dependencies.guess_order(values)]
    deletion = _delete_commands(edit.device_path) if edit.action == "change" else []
    return [*deletion, f"cd {fields.SNMP}", "add", *set_lines, "commit", "cd /"]


def _row_commands(edit: Edit, table: Export) -> list[str]:
    """Return the commands that make an edit in a table without an import, and so touch no other row."""
    path = table.device_path(edit.path)
    if edit.action == "delete":
        return _delete_commands(path)
    try:
        set_lines = [syntax.format_set_line({name: value}) for name, value in edit.to_send.items()]
    except ValueError as error:
        raise EstateError(
            f"{edit.declared_path}: this list cannot be imported as it is, and {error}"
        ) from error
    opening = [f"cd {path}"] if edit.action == "change" else [f"cd {syntax.parent(path)}", "add"]
    return [*opening, *set_lines, "commit", "cd /"]


def _complete_table_step(session: Session, edits: list[Edit], timeout: float) -> Step:
    """Read the table as it is now, and return the step that imports all of it or else edits single rows."""
    table_path = syntax.parent(edits[0].path)
    try:
        text = queries.read_export_text(session, f"{table_path} --plain-password --include-empty", timeout)
    except DeviceError:  # old firmware lacks the options; a bad path fails again
        text = queries.read_export_text(session, table_path, timeout)
    table = Export(text)
    for page in table.pages.values():
        session.secrets.update(value for name, value in page.items() if fields.is_secret(name))
    to_import = [edit for edit in edits if edit.action != "delete" and not tables.is_local_method(edit.old)]
    import_lines = tables.format_import(table_path, table, to_import) if to_import else None
    by_command = [edit for edit in edits if import_lines is None or edit not in to_import]
    commands = [command for edit in by_command for command in _row_commands(edit, table)]
    return Step(edits, [], import_lines or [], commands)


def send_steps(
    session: Session, steps: list[Step], limit_timeout: Callable[[float], float] = lambda timeout: timeout
) -> None:
    """Send the steps, with neighbouring imports as one. ``limit_timeout`` may shorten each timeout."""
    timeouts = session.config.timeouts
    pending_lines: list[str] = []

    def import_pending() -> None:
        if pending_lines:
            _import(session, pending_lines, limit_timeout(timeouts.settings))
            pending_lines.clear()

    def run_commands(commands: list[str]) -> None:
        for command in commands:
            import_pending()
            session.run(command, limit_timeout(timeouts.command))
            if session.prompt.kind == "question":
                session.run("yes", limit_timeout(timeouts.command))

    renames = [rename for step in steps for rename in step.renames]  # they come before all other steps
    if renames:
        steps = build_steps(port_renames.send(session, renames, limit_timeout(timeouts.command))) + steps
    for step in steps:
        if step.edits[0].is_in_table:
            import_pending()
            step = _complete_table_step(session, step.edits, limit_timeout(timeouts.settings))
        run_commands(step.commands)
        pending_lines += step.import_lines
        run_commands(step.final_commands)
    import_pending()


def _import(session: Session, lines: list[str], timeout: float) -> None:
    """Import ``lines``, and raise ``DeviceError`` if the device's report has any failure."""
    report = session.import_lines(lines, timeout)
    results = [line.strip() for line in report.split("\n") if line.lstrip().startswith("Result:")]
    problems = find_errors("", report) + [line for line in results if line.split()[-1] != "succeeded"]
    if problems:
        omitted = [f"and {len(problems) - 10} more"] if len(problems) > 10 else []
        raise session.make_error("import_settings", problems[:10] + omitted)
