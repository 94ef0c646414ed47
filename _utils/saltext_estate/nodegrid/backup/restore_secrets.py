"""Find the secrets that a backup has masked: in pillar, or else on the device, but only for the same item."""

from __future__ import annotations

from collections.abc import Callable

from saltext_estate.core.config.secrets import MASK
from saltext_estate.nodegrid.settings.desired import DesiredSettings
from saltext_estate.nodegrid.settings.text import fields, lists, masking, syntax
from saltext_estate.nodegrid.settings.text.export import Export, Page

from . import snapshot
from .snapshot import Pages

# These fields say whom a secret is for. A secret that pillar has for one server must not go to another.
_IDENTITY_FIELDS = ("method", "remote_server", "ip_address", "username", "sim-1_user_name", "public_key")
_SERVER_IDENTITY_FIELDS = ("method", "remote_server")
# An item in these sections is worth creating even without its secret.
_SECTIONS_WITH_OPTIONAL_SECRETS = (fields.DEVICES, fields.CONNECTIONS)


def fields_agree(first_page: Page, second_page: Page, names: tuple[str, ...]) -> bool:
    """Return whether the pages have equal values for each of these fields that both of them have."""
    return all(
        first_page[name] == second_page[name] for name in names if name in first_page and name in second_page
    )


def is_within(path: str, item_path: str) -> bool:
    """Return whether ``path`` is ``item_path`` or lies below it."""
    return f"{path}/".startswith(f"{item_path}/")


class SecretRecovery:
    """Puts secrets into ``pages_to_restore``, and removes the items that cannot exist without a lost one."""

    def __init__(self, pages_to_restore: Pages, current: Export, pillar_settings: DesiredSettings) -> None:
        self._pages_to_restore = pages_to_restore
        self._current = current
        self._pillar_pages: Pages = {
            path: {name: declared.value for name, declared in page.items() if isinstance(declared.value, str)}
            for path, page in pillar_settings.pages.items()
        }
        # The path and name of each field whose value must not be shown.
        self.secret_fields = {
            (path, name)
            for path, page in pillar_settings.pages.items()
            for name in page
            if page[name].is_secret
        }
        self.missing: list[str] = []  # neither pillar nor the device has these
        self.kept_from_device: list[str] = []  # these may have changed since the backup
        self.protected_paths: dict[str, str] = {}  # paths that must not be deleted, each with the reason

    def fill_in(self) -> None:
        """Replace every masked value in the pages to restore, or record that its secret is missing."""
        self._fill_communities()
        self._fill_auth_servers()
        for path, page in list(self._pages_to_restore.items()):
            if syntax.parent(path) == fields.AUTH_SERVERS or path not in self._pages_to_restore:
                continue
            pillar_page = self._pillar_pages.get(path, {})
            if not fields_agree(pillar_page, page, _IDENTITY_FIELDS):
                pillar_page = {}
            missing_names = self._fill_page(path, path, page, pillar_page, self._current.pages.get(path, {}))
            will_exist = self._current.exists(path) or syntax.section(path) in _SECTIONS_WITH_OPTIONAL_SECRETS
            suffix = "" if will_exist else " (item not created)"
            self.missing += [f"{path} {name}{suffix}" for name in missing_names]
            if missing_names and not will_exist:
                self._drop_item_of(path)

    def _drop_item_of(self, page_path: str) -> None:
        """Remove all pages of the item that this page is or belongs to."""
        # In some lists, such as WireGuard's, the fields are on a page one level below the item.
        naming_page = lists.naming_page(syntax.parent(syntax.parent(page_path)))
        item_path = syntax.parent(page_path) if naming_page else page_path
        for path in [path for path in self._pages_to_restore if is_within(path, item_path)]:
            del self._pages_to_restore[path]

    def _fill_page(
        self, backup_path: str, new_path: str, page: Page, pillar_page: Page, current_page: Page
    ) -> list[str]:
        """Replace a page's masked values. Remove the fields whose secret is missing, and return them."""
        missing_names = []
        for name in [name for name, value in page.items() if masking.is_masked(value)]:
            self.secret_fields.add((new_path, name))
            if pillar_page.get(name) and not masking.is_masked(pillar_page[name]):
                page[name] = pillar_page[name]
            elif current_page.get(name):
                page[name] = current_page[name]
                self.kept_from_device.append(f"{backup_path} {name}")
            else:
                del page[name]
                missing_names.append(name)
        return missing_names

    def _fill_auth_servers(self) -> None:
        """Fill in the authentication servers. One may be at another position now, and its secret with it."""
        backup_servers = {
            path: self._pages_to_restore.pop(path) for path in _auth_server_paths(self._pages_to_restore)
        }
        restored_servers: Pages = {}
        for backup_path, page in backup_servers.items():
            new_path = f"{fields.AUTH_SERVERS}/{len(restored_servers) + 1}"
            pillar_page = self._pillar_pages.get(_find_auth_server(self._pillar_pages, backup_path, page), {})
            current_path = _find_auth_server(self._current.pages, new_path, page)
            # A secret that the device does not export survives only if its server stays at the same position.
            current_page = {
                name: value
                for name, value in self._current.pages.get(current_path, {}).items()
                if value != MASK or current_path == new_path
            }
            missing_names = self._fill_page(backup_path, new_path, page, pillar_page, current_page)
            if missing_names:
                self.missing += [f"{backup_path} {name} (item not created)" for name in missing_names]
            else:
                restored_servers[new_path] = page
        would_delete_server = any(
            not _find_auth_server(restored_servers, "", self._current.pages[path])
            for path in _auth_server_paths(self._current.pages)
        )
        if len(restored_servers) < len(backup_servers) and would_delete_server:
            self.protected_paths[fields.AUTH_SERVERS] = (
                "the current servers are kept, because some in the backup lack their secret"
            )
        else:
            self._pages_to_restore |= restored_servers

    def _fill_communities(self) -> None:
        """Fill in the SNMP communities. Even their names are masked, so match them by other fields."""
        backup_communities = {
            path: self._pages_to_restore.pop(path) for path in _community_paths(self._pages_to_restore)
        }
        current_communities = {
            path: snapshot.masked_page(self._current, path) for path in _community_paths(self._current.pages)
        }
        pillar_communities = {path: self._pillar_pages[path] for path in _community_paths(self._pillar_pages)}
        for source in {_community_source(page) for page in backup_communities.values()}:
            self._fill_communities_of_source(
                _with_source(backup_communities, source),
                _with_source(current_communities, source),
                pillar_communities,
                source,
            )

    def _fill_communities_of_source(
        self, backup_communities: Pages, current_communities: Pages, pillar_communities: Pages, source: str
    ) -> None:
        """``pillar_communities`` has those of every source, and the other two only those of ``source``."""
        real_paths = _match_communities(
            backup_communities, current_communities, _with_source(pillar_communities, source)
        )
        for backup_path, page in backup_communities.items():
            real_path = real_paths.get(backup_path)
            if not real_path:
                self.missing.append(f"{backup_path} community (item not created)")
                continue
            community = (pillar_communities.get(real_path) or self._current.pages[real_path])["community"]
            self._pages_to_restore[real_path] = page | {"community": community}
            if real_path not in pillar_communities:
                self.kept_from_device.append(f"{backup_path} community")
        # A match on the device alone is a guess, which an identical community would have fitted as well.
        guessed_pages = [
            current_communities[path] for path in real_paths.values() if path not in pillar_communities
        ]
        for path in current_communities.keys() - real_paths.values():
            if len(real_paths) < len(backup_communities) or current_communities[path] in guessed_pages:
                self.protected_paths[path] = "it may be a community of the backup"


def _match_communities(
    backup_communities: Pages, current_communities: Pages, pillar_communities: Pages
) -> dict[str, str]:
    """
    Return the real path for the masked path of each community that can be identified. All have one source.

    An ambiguous match is not made, because a wrong guess could give a community more rights than it had.
    """
    real_paths: dict[str, str] = {}

    def agrees_with_pillar(real_path: str, page: Page) -> bool:
        return fields_agree(pillar_communities[real_path], page, tuple(page.keys() - {"community"}))

    def equals_device(real_path: str, page: Page) -> bool:
        current_page = current_communities[real_path]
        return all(current_page.get(name, "") == page.get(name, "") for name in current_page | page)

    def assign(candidate_paths: list[str], matches: Callable[[str, Page], bool]) -> None:
        for real_path in candidate_paths:
            backup_paths = [
                backup_path
                for backup_path, page in backup_communities.items()
                if backup_path not in real_paths and matches(real_path, page)
            ]
            if not backup_paths or real_path in real_paths.values():
                continue
            if all(backup_communities[path] == backup_communities[backup_paths[0]] for path in backup_paths):
                real_paths[backup_paths[0]] = real_path

    assign(list(pillar_communities), agrees_with_pillar)
    assign(sorted(current_communities, key=lambda path: path not in pillar_communities), equals_device)
    assign(list(pillar_communities), agrees_with_pillar)  # the previous step may have removed an ambiguity
    if len(backup_communities) == len(current_communities) == 1:
        assign(list(current_communities), lambda *_: True)
    return real_paths


def _auth_server_paths(pages: Pages) -> list[str]:
    return [path for path in pages if syntax.parent(path) == fields.AUTH_SERVERS]


def _community_paths(pages: Pages) -> list[str]:
    return [path for path, page in pages.items() if "community" in page and snapshot.is_community(path, page)]


def _community_source(page: Page) -> str:
    return page.get("source") or "default"


def _with_source(communities: Pages, source: str) -> Pages:
    return {path: page for path, page in communities.items() if _community_source(page) == source}


def _find_auth_server(pages: Pages, expected_path: str, server_page: Page) -> str:
    """
    Return the path in ``pages`` of the same authentication server, or ``""``.

    At ``expected_path`` it is enough that nothing contradicts, since pillar may give a position only its
    secret. At any other position the method and the address must both be equal.
    """
    if expected_path in pages and fields_agree(pages[expected_path], server_page, _SERVER_IDENTITY_FIELDS):
        return expected_path
    for path in _auth_server_paths(pages):
        if all(pages[path].get(name, "") == server_page.get(name, "") for name in _SERVER_IDENTITY_FIELDS):
            return path
    return ""
