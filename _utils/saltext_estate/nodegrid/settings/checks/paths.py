"""Finds the declared paths that the device neither has nor can create."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.nodegrid.errors import DeviceError
from saltext_estate.nodegrid.settings.desired import DesiredSettings
from saltext_estate.nodegrid.settings.text import lists, show_output, syntax
from saltext_estate.nodegrid.settings.text.choices import suggest
from saltext_estate.nodegrid.settings.text.export import Export
from saltext_estate.nodegrid.transport import queries
from saltext_estate.nodegrid.transport.session import Session


def _iter_declared_paths(desired: DesiredSettings) -> Iterable[tuple[str, str]]:
    """Yield each path that must lead somewhere, and its location. An item to delete need not exist."""
    for path in [*desired.pages, *desired.list_lengths]:
        yield path, desired.page_locations.get(path, path)
    for removal in desired.removals:
        yield removal.path if removal.match else syntax.parent(removal.path), removal.location


def check_sections(session: Session, desired: DesiredSettings, diagnostics: Diagnostics) -> None:
    """Report each declared path whose top-level section the device lacks."""
    sections = queries.list_names(session, "/settings")
    for path, location in _iter_declared_paths(desired):
        name = syntax.leaf(syntax.section(path))
        if name not in sections:
            diagnostics.error(location, f"this unit has no /settings/{name}.{suggest(name, sections)}")


def find_unknown_paths(session: Session, desired: DesiredSettings, current: Export) -> dict[str, str]:
    """Return a message, by location, for each declared path with a part that is not on the device."""
    tree = _DeviceTree(session, current)
    messages = {}
    for path, location in _iter_declared_paths(desired):
        with suppress(DeviceError, ValueError):  # the device does not say, so the write will
            messages[location] = "" if current.exists(path) else tree.describe_mistake(path)
    return {location: message for location, message in messages.items() if message}


class _DeviceTree:
    """The paths of a device. It is asked, once, about those that its export does not show."""

    def __init__(self, session: Session, current: Export) -> None:
        self._session = session
        self._current = current
        self._list_names = cache(lambda path: queries.list_names(session, current.device_path(path)))
        self._is_list = cache(self._check_is_list)

    def _check_is_list(self, path: str) -> bool:
        is_named_list = lists.is_named_list(path) and path not in lists.enclosing_items(path)
        if is_named_list or lists.first_position(path) is not None:
            return True
        device_path = syntax.format_path(self._current.device_path(path))
        return show_output.is_table(self._session.run(f"show {device_path}"))

    def describe_mistake(self, path: str) -> str:
        """
        Return what the device lacks of ``path``, or "".

        Any name will do in a list. Below a new item, another item of its list shows which pages there are.
        """
        sample_path = syntax.section(path)
        parts = path.split("/")
        for index, part in enumerate(parts[3:], 3):
            if self._current.exists(f"{sample_path}/{part}"):
                sample_path = f"{sample_path}/{part}"
            elif self._is_list(sample_path):
                samples = self._current.item_paths(sample_path)
                if not samples:
                    return ""
                sample_path = samples[0]
            elif part in self._list_names(sample_path):
                sample_path = f"{sample_path}/{part}"
            else:
                parent = "/".join(parts[:index])
                hint = suggest(part, self._list_names(sample_path))
                # Items of another kind may have other pages, so there only a near miss counts.
                return f"this unit has no {part} in {parent}.{hint}" if sample_path == parent or hint else ""
        return ""
