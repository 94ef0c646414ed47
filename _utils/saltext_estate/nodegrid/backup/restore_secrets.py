"""Finds the secrets that a backup lacks: in pillar, or else on the device, but only for the same item."""

from __future__ import annotations

from collections.abc import Callable

from saltext_estate.core.config.secrets import MASK
from saltext_estate.nodegrid.settings.desired import DesiredSettings
from saltext_estate.nodegrid.settings.text import fields, syntax
from saltext_estate.nodegrid.settings.text.export import Export, Page

from . import snapshot
from .snapshot import Pages

# Whom a secret is for. One that pillar has for another server must not be sent to this one.
_OWNER = ("method", "remote_server", "ip_address", "username", "sim-1_user_name", "public_key")
_USEFUL_WITHOUT = ("/settings/devices", fields.CONNECTIONS)


def fields_agree(other: Page, page: Page, names: tuple[str, ...]) -> bool:
    return all(other[name] == page[name] for name in names if name in other and name in page)


class SecretRecovery:
    """Fills in ``wanted``, and drops from it the items that cannot do without a secret that is lost."""

    def __init__(self, wanted: Pages, held: Export, declared: DesiredSettings) -> None:
        self._wanted, self._held = wanted, held
        self._pillar: Pages = {
            path: {name: value.value for name, value in page.items() if isinstance(value.value, str)}
            for path, page in declared.pages.items()
        }
        self.filled = {(path, n) for path, page in declared.pages.items() for n in page if page[n].is_secret}
        self.missing: list[str] = []
        self.kept: list[str] = []  # the device has one, which may not be the one of that day
        self.spared: dict[str, str] = {}  # what must not be deleted -> why

    def fill(self) -> None:
        self._communities()
        self._servers()
        for path, page in list(self._wanted.items()):
            if syntax.parent(path) == fields.AUTH_SERVERS or path not in self._wanted:
                continue
            declared = self._pillar.get(path, {})
            held = self._held.pages.get(path, {})
            lost = self._page(
                path, path, page, declared if fields_agree(declared, page, _OWNER) else {}, held
            )
            created = self._held.exists(path) or syntax.section(path) in _USEFUL_WITHOUT
            self.missing += [f"{path} {name}" + ("" if created else " (item not created)") for name in lost]
            if lost and not created:
                item = (
                    syntax.parent(path)
                    if fields.naming_field(syntax.parent(syntax.parent(path)))[1]
                    else path
                )
                for one in [one for one in self._wanted if f"{one}/".startswith(f"{item}/")]:
                    del self._wanted[one]

    def _page(self, label: str, path: str, page: Page, declared: Page, held: Page) -> list[str]:
        """Returns the fields that stay without their secret."""
        lost = []
        for name in [name for name, value in page.items() if snapshot.is_masked(value)]:
            self.filled.add((path, name))
            if declared.get(name) and not snapshot.is_masked(declared[name]):
                page[name] = declared[name]
            elif held.get(name):
                page[name] = held[name]
                self.kept.append(f"{label} {name}")
            else:
                del page[name]
                lost.append(name)
        return lost

    def _servers(self) -> None:
        """A server may be at another position now, and its secret has to move with it."""
        saved = {path: self._wanted.pop(path) for path in _below(self._wanted, fields.AUTH_SERVERS)}
        servers: Pages = {}
        for label, page in saved.items():
            path = f"{fields.AUTH_SERVERS}/{len(servers) + 1}"
            declared = self._pillar.get(_same_server(self._pillar, label, page), {})
            now = _same_server(self._held.pages, path, page)
            held = {n: one for n, one in self._held.pages.get(now, {}).items() if one != MASK or now == path}
            if lost := self._page(label, path, page, declared, held):
                self.missing += [f"{label} {name} (item not created)" for name in lost]
            else:
                servers[path] = page
        others = [
            path
            for path in _below(self._held.pages, fields.AUTH_SERVERS)
            if not _same_server(servers, "", self._held.pages[path])
        ]
        if len(servers) < len(saved) and others:
            self.spared[fields.AUTH_SERVERS] = "its servers are not given up for ones that lack their secret"
        else:
            self._wanted |= servers

    def _communities(self) -> None:
        """The backup has lost even their names, so they are told apart by their other fields."""
        saved = {path: self._wanted.pop(path) for path in _communities(self._wanted)}
        held = {path: snapshot.masked_page(self._held, path) for path in _communities(self._held.pages)}
        declared = {path: self._pillar[path] for path in _communities(self._pillar)}
        for source in {_source(page) for page in saved.values()}:
            ours, theirs, known = (
                {path: page for path, page in pages.items() if _source(page) == source}
                for pages in (saved, held, declared)
            )
            found = _pair_up(ours, theirs, known)
            for label, page in ours.items():
                if not (path := found.get(label)):
                    self.missing.append(f"{label} community (item not created)")
                    continue
                community = (declared.get(path) or self._held.pages[path])["community"]
                self._wanted[path] = page | {"community": community}
                if path not in declared:
                    self.kept.append(f"{label} community")
            guessed = [theirs[path] for path in found.values() if path not in declared]
            for path in theirs.keys() - found.values():
                if len(found) < len(ours) or theirs[path] in guessed:
                    self.spared[path] = "it may be a community of the backup"


def _pair_up(saved: Pages, held: Pages, declared: Pages) -> dict[str, str]:
    """Label -> real path, for the communities of one source. A wrong guess could give one more rights."""
    found: dict[str, str] = {}

    def fits(path: str, page: Page) -> bool:
        return fields_agree(declared[path], page, tuple(page.keys() - {"community"}))

    def pair(candidates: list[str], matches: Callable[[str, Page], bool]) -> None:
        for path in candidates:
            labels = [label for label, page in saved.items() if label not in found and matches(path, page)]
            if (
                labels
                and path not in found.values()
                and all(saved[one] == saved[labels[0]] for one in labels)
            ):
                found[labels[0]] = path

    def equals(path: str, page: Page) -> bool:
        return all(held[path].get(name, "") == page.get(name, "") for name in held[path] | page)

    pair(list(declared), fits)
    pair(sorted(held, key=lambda path: path not in declared), equals)
    pair(list(declared), fits)
    pair(list(held) if len(saved) == len(held) == 1 else [], lambda *_: True)
    return found


def _below(pages: Pages, parent: str) -> list[str]:
    return [path for path in pages if syntax.parent(path) == parent]


def _communities(pages: Pages) -> list[str]:
    return [path for path, page in pages.items() if "community" in page and snapshot.is_community(path, page)]


def _source(page: Page) -> str:
    return page.get("source") or "default"


def _same_server(pages: Pages, position: str, page: Page) -> str:
    """Pillar may give a position its secret and no more. Any other position must name the server."""
    names = ("method", "remote_server")
    if position in pages and fields_agree(pages[position], page, names):
        return position
    for path in _below(pages, fields.AUTH_SERVERS):
        if all(pages[path].get(name, "") == page.get(name, "") for name in names):
            return path
    return ""
