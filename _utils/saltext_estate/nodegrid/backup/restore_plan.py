"""
Turn a backup into the desired settings for one device, and list what cannot be restored.

A page is the set of fields under one path. An item is an entry of a list, such as an account or a port, and
may have several pages. Nothing here talks to the device.
"""

from __future__ import annotations

from typing import NamedTuple

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.config.secrets import MASK
from saltext_estate.nodegrid.ports.names import parse_port_name
from saltext_estate.nodegrid.ports.placement import place_ports
from saltext_estate.nodegrid.settings import comparison
from saltext_estate.nodegrid.settings.desired import DeclaredValue, DesiredSettings, Removal
from saltext_estate.nodegrid.settings.text import fields, lists, masking, port_table, syntax
from saltext_estate.nodegrid.settings.text.export import Export, Page
from saltext_estate.nodegrid.settings.text.port_table import PortTable
from saltext_estate.nodegrid.transport import ssh

from . import snapshot
from .restore_secrets import SecretRecovery, fields_agree, is_within
from .snapshot import Pages

_UNSAFE_NAME = "its name cannot be typed safely"
_FIXED_CONNECTION_FIELDS = ("type", "ethernet_interface")
# The next two are glob patterns separated by spaces, as fields.matches takes them.
_ADDRESS_FIELDS = (
    "ipv?_mode ipv4_address ipv4_bitmask ipv4_gateway ipv6_address ipv6_prefix_length ipv6_gateway"
)
_BUILT_IN_ITEMS = (
    f"*/chains/INPUT */chains/FORWARD */chains/OUTPUT */chains/PREROUTING */chains/POSTROUTING "
    f"{fields.GROUPS}/admin {fields.GROUPS}/user {fields.ACCOUNTS}/admin {fields.ACCOUNTS}/root "
    f"{fields.CONNECTIONS}/ETH[0-9] {fields.CONNECTIONS}/BACKPLANE[0-9] {fields.CONNECTIONS}/hotspot "
    f"{lists.SWITCH_ITEMS}"
)


class RestoreTarget(NamedTuple):
    """The current state of the device that is to be restored, and how the runner reaches it."""

    settings: Export  # all of them, with secrets unmasked
    sections: list[str]  # the paths directly under /settings
    same_firmware: bool  # whether its version and model are those of the backup
    username: str  # the account that the runner logs in with
    addresses: set[str]  # the IP addresses at which the runner reaches it, if they are known
    desired_addresses: set[str]  # those of proxy:host, which differ during an address change
    desired_port: str


def _enclosing_item(pages: Pages, path: str) -> str:
    """Return the innermost named item that ``path`` is or belongs to, or ``""`` if there is none."""
    while path != syntax.section(path):
        parent = syntax.parent(path)
        # In a list that this pack does not know, an item is a page whose first field repeats its name.
        first_value = next(iter(pages.get(path, {}).values()), None)
        if lists.is_named_list(parent) or first_value == syntax.leaf(path):
            return path
        path = parent
    return ""


def _is_positional(path: str) -> bool:
    """Return whether the path is a numbered item, such as a firewall rule or an authentication server."""
    return lists.first_position(syntax.parent(path)) is not None and syntax.leaf(path).isdecimal()


def _connection_addresses(page: Page) -> set[str | None]:
    return {ssh.canonical_address(page.get(name, "")) for name in ("ipv4_address", "ipv6_address")}


class RestorePlan:
    """
    What to send to a device so that it matches a backup, without cutting off the runner.

    ``desired`` holds the settings to converge to, ``not_restored`` a line for everything that is skipped,
    and ``secrets`` where the backup's masked secrets came from.
    """

    def __init__(self, backup_pages: Pages, target: RestoreTarget, pillar_settings: DesiredSettings) -> None:
        self._target = target
        self._current = target.settings
        # The steps below remove from this copy whatever must not or cannot be restored.
        self._pages_to_restore = {
            lists.without_host_position(path): dict(page)
            for path, page in backup_pages.items()
            if not lists.is_new_host(path)  # earlier releases saved DHCP hosts as the device names them
        }
        self._protected_paths: set[str] = set()  # never deleted
        self._backup_sections = set(map(syntax.section, backup_pages))
        # Only if the device exports its empty fields does a missing field mean that the firmware lacks it.
        self._exports_empty_fields = any(
            len(self._current.field_names[path]) > len(page) for path, page in self._current.pages.items()
        )
        self.not_restored: list[str] = []
        backup_ports = self._map_ports()
        self._drop_unsupported_pages()
        self._protect_login_account()
        self._protect_login_address()
        ports = self._current.ports.with_names(backup_ports.names)
        pillar_settings = place_ports(pillar_settings, self._current, Diagnostics(), ports)
        self.secrets = SecretRecovery(self._pages_to_restore, self._current, pillar_settings)
        self.secrets.fill_in()
        for path, reason in self.secrets.protected_paths.items():
            self._skip_item(path, reason)
        self.desired = DesiredSettings(has_device_order=True, is_by_port=True)
        for path, page in list(self._pages_to_restore.items()):
            if path in self._pages_to_restore:  # an earlier rule may have caused its chain to be skipped
                self._declare_page(path, page)
        self._declare_removals()

    def _can_be_typed(self, path: str) -> bool:
        return syntax.can_be_typed(self._current.device_path(path))

    def _report_skipped(self, subject: str, reason: str) -> None:
        self.not_restored.append(f"{masking.mask_path(subject)}: {reason}")

    def _pop_item(self, item_path: str) -> Pages:
        """Remove an item's pages from those to restore, and return them."""
        paths = [path for path in self._pages_to_restore if is_within(path, item_path)]
        return {path: self._pages_to_restore.pop(path) for path in paths}

    def _skip_item(self, item_path: str, reason: str) -> None:
        """Neither change nor delete anything under this path, and report it."""
        self._pop_item(item_path)
        self._protected_paths.add(item_path)
        self._report_skipped(item_path, reason)

    def _skip_fields(self, path: str, names: list[str], reason: str) -> None:
        """Do not restore these fields, and report those that differ from the device."""
        page = self._pages_to_restore.get(path, {})
        current_page = self._current.pages.get(path, {})
        backup_values = {name: page.pop(name) for name in names if name in page}
        differing_names = [
            name for name, value in backup_values.items() if value != current_page.get(name, "")
        ]
        if differing_names:
            self._report_skipped(f"{path} {', '.join(differing_names)}", reason)

    def _map_ports(self) -> PortTable:
        """Move each port's name, settings and grants to its physical port, and return the backup's ports."""
        ports = PortTable.from_pages(self._pages_to_restore)
        # A backup may not say where a renamed port is. Then it is the one that still has the name.
        namesakes = {
            port: name for port, name in self._current.ports.names.items() if name in ports.other_devices
        }
        ports = PortTable(namesakes | dict(ports.names))
        pages = {ports.to_port_path(path): page for path, page in self._pages_to_restore.items()}
        self._pages_to_restore = pages
        for path, page in list(pages.items()):
            key = port_table.device_in(path)
            if path != f"{fields.DEVICES}/{key}/access":
                continue
            assert key is not None
            if key in self._current.ports.names:
                for name in port_table.NAME_FIELDS:
                    page.pop(name, None)
                self._restore_port_name(key, ports.name_of(key))
            elif key in ports.names or fields.matches(page.get("type", ""), fields.SERIAL_TYPES):
                for lost_path in [other for other in pages if port_table.device_in(other) == key]:
                    del pages[lost_path]
                self._report_skipped(f"{fields.DEVICES}/{ports.name_of(key)}", "this unit has no such port")
        for port in [port for port in self._current.ports.names if port not in ports.names]:
            self._skip_item(f"{fields.DEVICES}/{port}", "the backup has no such port")
        self._skip_taken_names()
        return ports

    def _restore_port_name(self, port: str, name: str) -> None:
        path = f"{fields.DEVICES}/{port}"
        self._pages_to_restore[path] = {"name": name}
        try:
            parse_port_name(name, port)
        except ValueError:
            self._skip_fields(path, ["name"], f"rename it to {name} by hand")

    def _skip_taken_names(self) -> None:
        """Rename no port to a name that another device keeps, or holds until the restore has deleted it."""
        current = self._current.ports
        while True:
            pages = {
                port: self._pages_to_restore.get(f"{fields.DEVICES}/{port}", {}) for port in current.names
            }
            new_names = {
                port: page["name"]
                for port, page in pages.items()
                if page.get("name", current.names[port]) != current.names[port]
            }
            kept_names = [
                *current.other_devices,
                *(current.names[port] for port in current.names.keys() - new_names),
            ]
            taken = set(map(str.lower, kept_names))
            blocked_ports = [port for port, name in new_names.items() if name.lower() in taken]
            if not blocked_ports:
                return
            for port in blocked_ports:
                self._skip_fields(f"{fields.DEVICES}/{port}", ["name"], "another device has this name")

    def _drop_unsupported_pages(self) -> None:
        """Skip the pages that this firmware lacks, or that cannot be sent to it."""
        for path in list(self._pages_to_restore):
            if path not in self._pages_to_restore:
                continue
            page = self._pages_to_restore[path]
            current_page = self._current.pages.get(path)
            if syntax.section(path) not in self._target.sections:
                self._skip_item(syntax.section(path), "this firmware has no such section")
            elif snapshot.is_community(path, page) or (_is_positional(path) and self._can_be_typed(path)):
                continue
            elif not self._can_be_typed(path):
                self._skip_item(path, _UNSAFE_NAME)
            elif current_page is None and self._exports_empty_fields and not self._is_part_of_new_item(path):
                del self._pages_to_restore[path]
                self._report_skipped(path, "this firmware has no such page")
            elif (
                current_page
                and syntax.parent(path) == fields.CONNECTIONS
                and not fields_agree(current_page, page, _FIXED_CONNECTION_FIELDS)
            ):
                self._skip_item(path, "its type or interface differs. Delete it, then restore again")
        if self._pages_to_restore.get(fields.CLOCK, {}).get("date_and_time") == "manual":
            self._skip_fields(fields.CLOCK, ["date_and_time"], "a backup does not hold the current time")

    def _is_part_of_new_item(self, path: str) -> bool:
        """Return whether a page that the device lacks would be created along with its item."""
        item_path = _enclosing_item(self._pages_to_restore, path)
        if fields.matches(item_path, "/settings/switch_interfaces/*"):  # no import adds a physical port
            return False
        return bool(item_path) and (item_path == path or not self._current.exists(item_path))

    def _protect_login_account(self) -> None:
        """Never change or delete the account that the runner logs in with, nor delete its groups."""
        account_path = f"{fields.ACCOUNTS}/{self._target.username}"
        page = self._pages_to_restore.get(account_path, {})
        page.pop("password", None)
        self._skip_fields(account_path, list(page), "we log in with this account")
        self._pages_to_restore.pop(account_path, None)
        self._protected_paths.add(account_path)
        group_names = self._current.pages.get(account_path, {}).get("user_group", "").split(",")
        for group_path in (f"{fields.GROUPS}/{name}" for name in group_names if name):
            is_in_backup = any(is_within(path, group_path) for path in self._pages_to_restore)
            if self._current.exists(group_path) and not is_in_backup:
                self._skip_item(group_path, "the account that we log in with is in it")

    def _find_login_connections(self) -> list[str]:
        """
        Return the paths of the network connections that the runner may be using.

        With DHCP, a jump host or NAT none has the runner's address. Then assume the primary one, or else all.
        """
        connections = {
            path: self._current.pages.get(path, {}) for path in self._current.item_paths(fields.CONNECTIONS)
        }
        matching_paths = [
            path for path, page in connections.items() if self._target.addresses & _connection_addresses(page)
        ]
        primary_paths = [
            path for path, page in connections.items() if page.get("set_as_primary_connection") == "yes"
        ]
        return matching_paths or primary_paths or list(connections)

    def _protect_login_address(self) -> None:
        """Keep the address and the SSH port that the runner uses, unless the backup's match pillar's."""
        reason = "we may reach the device through it. Move it with pillar"
        family_patterns = " ".join(
            "ipv6*" if ":" in address else "ipv4*" for address in self._target.addresses
        )
        for path in self._find_login_connections():
            page = self._pages_to_restore.get(path, {})
            if path not in self._pages_to_restore and path not in self._protected_paths:
                self._skip_item(path, reason)
            elif not self._target.desired_addresses & _connection_addresses(page):
                address_fields = [
                    name
                    for name in page
                    if fields.matches(name, _ADDRESS_FIELDS)
                    and fields.matches(name, family_patterns or "ipv4*")
                ]
                self._skip_fields(path, [*address_fields, "connect_automatically"], reason)
        if self._pages_to_restore.get(fields.SERVICES, {}).get("ssh_tcp_port") != self._target.desired_port:
            self._skip_fields(fields.SERVICES, ["ssh_tcp_port"], reason)

    def _supported_fields(self, path: str, page: Page) -> list[str] | None:
        """
        Return the fields that this firmware has for a page, or None if the export does not show them.

        They are read from the page at the same path, or from another item of the same kind in the same list.
        """
        if not self._exports_empty_fields:
            return None
        is_positional = _is_positional(path)
        is_item = is_positional or _enclosing_item(self._pages_to_restore, path) == path
        for sample_path in [path, *self._current.item_paths(syntax.parent(path))]:
            sample_page = self._current.pages.get(sample_path, {})
            is_same_kind = all(sample_page.get(name) == page.get(name) for name in fields.KIND_FIELDS)
            if sample_path == path:
                # The same position in a list may now hold an item of another kind.
                is_comparable = is_same_kind or not is_positional
            else:
                is_comparable = is_same_kind and is_item
            if sample_page and is_comparable:
                return self._current.field_names[sample_path]
        return None

    def _declare_page(self, path: str, page: Page) -> None:
        """Add a page's fields to ``desired``, except those that this device cannot take."""
        current_page = self._current.pages.get(path, {})
        supported_fields = self._supported_fields(path, page)
        declared_values = {}
        for name, backup_value in page.items():
            if backup_value == MASK:
                continue  # the device keeps a secret that it does not export
            value = backup_value.rstrip("\n") if name in fields.MULTI_LINE else backup_value
            try:
                if (
                    supported_fields is not None
                    and name not in supported_fields
                    and not self._target.same_firmware
                ):
                    raise ValueError("this firmware has no such field.")
                if not comparison.is_same_value(name, value, current_page.get(name, "")):
                    syntax.format_assignment(syntax.parse_field_name(name), value)  # raises if it is unsafe
            except ValueError as error:
                is_rule = lists.first_position(syntax.parent(path)) == 0
                if is_rule and name != "description" and value not in ("", fields.rule_default(name)):
                    self._skip_chain(path, f"rule {syntax.leaf(path)} would lose its {name}")
                    return
                if value:
                    self._report_skipped(f"{path} {name}", str(error).removesuffix("."))
            else:
                if not value and not self._current.exists(path):
                    continue  # a new item starts with the device's default, which a second restore clears
                would_be_masked = masking.mask_value(name, value) != value
                is_secret = would_be_masked or (path, name) in self.secrets.secret_fields
                location = f"backup {masking.mask_path(path)} {name}"
                declared_values[name] = DeclaredValue(value, location, is_secret and bool(value))
        if declared_values:
            self.desired.pages[path] = declared_values
            if _is_positional(path):
                self.desired.list_lengths[syntax.parent(path)] = int(syntax.leaf(path))

    def _skip_chain(self, rule_path: str, reason: str) -> None:
        """Skip a rule's entire chain, because a rule that loses a condition matches more traffic."""
        chain_path = syntax.parent(rule_path)
        self._skip_item(chain_path, reason)
        self.desired.list_lengths.pop(chain_path, None)
        for path in [path for path in self.desired.pages if syntax.parent(path) == chain_path]:
            del self.desired.pages[path]

    def _declare_removals(self) -> None:
        """Cut numbered lists to the backup's length, and delete the named items that the backup lacks."""
        restored_tree = Export()
        for path in self._pages_to_restore:
            restored_tree.add_path(path)
        paths_to_visit = list(self._current.item_paths("/settings"))
        while paths_to_visit:
            path = paths_to_visit.pop(0)
            if path in self._protected_paths or path == snapshot.LICENSE_SECTION:
                continue
            is_item = _enclosing_item(self._current.pages, path) == path
            is_deletable = is_item and not fields.matches(path, _BUILT_IN_ITEMS)
            is_new_section = path == syntax.section(path) and path not in self._backup_sections
            if is_new_section and not self._target.same_firmware:
                self._report_skipped(path, "the backup is from other firmware and has no such section")
            elif is_deletable and not restored_tree.exists(path):
                self._declare_removal(path)
            elif lists.first_position(path) is not None:
                self.desired.list_lengths.setdefault(path, 0)
            else:
                paths_to_visit += self._current.item_paths(path)
        self.desired.pruned_lists = set(self.desired.list_lengths)

    def _declare_removal(self, path: str) -> None:
        if not self._can_be_typed(path):
            self._report_skipped(path, f"{_UNSAFE_NAME}, so it is not deleted")
        else:
            self.desired.removals.append(Removal(path, {}, "backup"))
