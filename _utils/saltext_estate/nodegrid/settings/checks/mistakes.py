"""Runs the checks for one plan, and decides which findings fail it."""

from __future__ import annotations

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.nodegrid.settings.desired import DesiredSettings
from saltext_estate.nodegrid.settings.planning.edits import Edit
from saltext_estate.nodegrid.settings.text import show_output
from saltext_estate.nodegrid.settings.text.export import Export
from saltext_estate.nodegrid.transport import queries
from saltext_estate.nodegrid.transport.session import Session

from . import paths
from .values import ValueChecker


def find_mistakes(
    session: Session, desired: DesiredSettings, current: Export, edits: list[Edit]
) -> Diagnostics:
    """
    Return what the device would refuse of ``edits``.

    While the device runs other firmware than pillar's, these are warnings: pillar may be right for that one.
    """
    unknown_paths = paths.find_unknown_paths(session, desired, current)
    findings = [(location, message, True) for location, message in unknown_paths.items()]
    findings += ValueChecker(session, desired, current).check(edits)
    awaits_firmware = bool(
        findings
        and desired.firmware
        and desired.firmware.version != show_output.parse_version(queries.read_about(session))
    )
    diagnostics = Diagnostics()
    for location, message, is_certain in findings:
        if is_certain and not awaits_firmware:
            diagnostics.error(location, message)
        else:
            diagnostics.warn(location, message)
    return diagnostics
