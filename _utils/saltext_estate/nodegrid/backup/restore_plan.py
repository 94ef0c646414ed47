"""Turns a backup into the settings to declare for one device, and says what is left out. Pure."""

from __future__ import annotations

from typing import NamedTuple

from saltext_estate.core.config.secrets import MASK
from saltext_estate.nodegrid.settings import comparison
from saltext_estate.nodegrid.settings.desired import DeclaredValue, DesiredSettings, Removal
from saltext_estate.nodegrid.settings.text import fields, masking, syntax
from saltext_estate.nodegrid.settings.text.export import Export, Page
from saltext_estate.nodegrid.transport import ssh

from . import snapshot
from .restore_secrets import SecretRecovery, fields_agree
from .snapshot import Pages

_DEVICES = "/settings/devices"
_ADDRESSING = "ipv?_mode ipv4_address ipv4_bitmask ipv4_gateway ipv6_address ipv6_prefix_length ipv6_gateway"
_UNTYPABLE = "its name cannot be typed safely"
_FIXED = ("type", "ethernet_interface")
_BUILT_IN = (
    f"*/chains/INPUT */chains/FORWARD */chains/OUTPUT */chains/PREROUTING */chains/POSTROUTING "
    f"{fields.GROUPS}/admin {fields.GROUPS}/user {fields.ACCOUNTS}/admin {fields.ACCOUNTS}/root "
    f"{fields.CONNECTIONS}/ETH[0-9] {fields.CONNECTIONS}/BACKPLANE[0-9] {fields.CONNECTIONS}/hotspot"
)


class RestoreTarget(NamedTuple):
    """The device as it is now."""

    held: Export  # all of it, with secrets in clear
    sections: list[str]
    same_firmware: bool  # and the same model
    user: str
    addresses: set[str]  # where we reach it, if that is known
    desired_addresses: set[str]  # where pillar wants it, which differs during a move
    desired_port: str


def _item_of(pages: Pages, path: str) -> str:
    """The innermost item of a named list that ``path`` is, or is a page of."""
    while path != syntax.section(path):
        parent, first = syntax.parent(path), next(iter(pages.get(path, {}).values()), None)
        if (
            fields.naming_field(parent)[0]
            or parent in (fields.GROUPS, fields.SNMP)
            or first == syntax.leaf(path)
        ):
            return path
        path = parent
    return ""


def _ports(pages: Pages) -> dict[str, str]:
    """Physical port -> its item, which may have been renamed."""
    return {
        page.get("port_name") or syntax.leaf(syntax.parent(path)): syntax.parent(path)
        for path, page in pages.items()
        if fields.matches(path, f"{_DEVICES}/*/access")
        and (page.get("port_name") or fields.matches(page.get("type", ""), "local_serial usb_*"))
    }


def _can_be_typed(path: str) -> bool:
    return all(map(syntax.is_path_part, path.split("/")[1:]))


def _is_positional(path: str) -> bool:
    return fields.first_position(syntax.parent(path)) is not None and syntax.leaf(path).isdecimal()


class RestorePlan:
    def __init__(self, saved: Pages, target: RestoreTarget, declared: DesiredSettings) -> None:
        self._target, self._held = target, target.held
        self._wanted = {path: dict(page) for path, page in saved.items()}
        self._spared: set[str] = set()
        self._known = set(map(syntax.section, saved))
        # Only a device that lists its empty fields shows which ones it lacks.
        self._lists_all = any(
            len(self._held.field_names[at]) > len(page) for at, page in self._held.pages.items()
        )
        self.left: list[str] = []
        self._match_ports()
        self._fit_pages()
        self._keep_our_account()
        self._keep_our_address()
        self.secrets = SecretRecovery(self._wanted, self._held, declared)
        self.secrets.fill()
        for path, reason in self.secrets.spared.items():
            self._leave(path, reason)
        self.desired = DesiredSettings()
        for path, page in list(self._wanted.items()):
            if path in self._wanted:
                self._declare(path, page)
        self._remove_the_rest()

    def _note(self, what: str, reason: str) -> None:
        self.left.append(f"{masking.mask_path(what)}: {reason}")

    def _take_out(self, item: str) -> Pages:
        paths = [path for path in self._wanted if f"{path}/".startswith(f"{item}/")]
        return {path: self._wanted.pop(path) for path in paths}

    def _leave(self, item: str, reason: str) -> None:
        self._take_out(item)
        self._spared.add(item)
        self._note(item, reason)

    def _leave_fields(self, path: str, names: list[str], reason: str) -> None:
        page, now = self._wanted.get(path, {}), self._held.pages.get(path, {})
        if differing := [name for name in names if name in page and page.pop(name) != now.get(name, "")]:
            self._note(f"{path} {', '.join(differing)}", reason)

    def _match_ports(self) -> None:
        then, now = _ports(self._wanted), _ports(self._held.pages)
        for port, item, pages in [(port, item, self._take_out(item)) for port, item in then.items()]:
            if port not in now:
                self._note(item, "this unit has no such port" if _can_be_typed(item) else _UNTYPABLE)
                continue
            self._wanted |= {now[port] + path.removeprefix(item): page for path, page in pages.items()}
            self._leave_fields(f"{now[port]}/access", ["name"], f"rename it to {syntax.leaf(item)} by hand")
        for port in [port for port in now if port not in then]:
            self._leave(now[port], "the backup has no such port")

    def _fit_pages(self) -> None:
        for path in list(self._wanted):
            if path not in self._wanted:
                continue
            page, now, item = self._wanted[path], self._held.pages.get(path), _item_of(self._wanted, path)
            if syntax.section(path) not in self._target.sections:
                self._leave(syntax.section(path), "this firmware has no such section")
            elif snapshot.is_community(path, page) or (_is_positional(path) and _can_be_typed(path)):
                continue
            elif not _can_be_typed(path):
                self._leave(path, _UNTYPABLE)
            elif now is None and self._lists_all and (not item or (item != path and self._held.exists(item))):
                del self._wanted[path]
                self._note(path, "this firmware has no such page")
            elif now and syntax.parent(path) == fields.CONNECTIONS and not fields_agree(now, page, _FIXED):
                self._leave(path, "its type or interface differs. Delete it, then restore again")
        clock = self._wanted.get(fields.CLOCK, {})
        if clock.get("date_and_time") == "manual":
            self._leave_fields(fields.CLOCK, ["date_and_time"], "a backup does not know what time it is")

    def _keep_our_account(self) -> None:
        account = f"{fields.ACCOUNTS}/{self._target.user}"
        page = self._wanted.get(account, {})
        page.pop("password", None)
        self._leave_fields(account, list(page), "we log in with this account")
        self._wanted.pop(account, None)
        groups = self._held.pages.get(account, {}).get("user_group", "").split(",")
        self._spared.add(account)
        for group in (f"{fields.GROUPS}/{name}" for name in groups if name):
            if self._held.exists(group) and not any(f"{at}/".startswith(f"{group}/") for at in self._wanted):
                self._leave(group, "the account that we log in with is in it")

    def _keep_our_address(self) -> None:
        """Behind DHCP, a jump host or NAT we cannot tell which connection is ours, so take the primary."""
        target, reason = self._target, "we may reach the device through it. Move it with pillar"
        now = {path: self._held.pages.get(path, {}) for path in self._held.item_paths(fields.CONNECTIONS)}

        def addresses(page: Page) -> set[str | None]:
            return {ssh.canonical_address(page.get(name, "")) for name in ("ipv4_address", "ipv6_address")}

        ours = [path for path, page in now.items() if target.addresses & addresses(page)]
        ours = ours or [path for path, page in now.items() if page.get("set_as_primary_connection") == "yes"]
        for path in ours or list(now):
            if path not in self._wanted and path not in self._spared:
                self._leave(path, reason)
            elif not target.desired_addresses & addresses(page := self._wanted.get(path, {})):
                family = " ".join("ipv6*" if ":" in address else "ipv4*" for address in target.addresses)
                names = [
                    n for n in page if fields.matches(n, _ADDRESSING) and fields.matches(n, family or "ipv4*")
                ]
                self._leave_fields(path, [*names, "connect_automatically"], reason)
        if self._wanted.get(fields.SERVICES, {}).get("ssh_tcp_port") != target.desired_port:
            self._leave_fields(fields.SERVICES, ["ssh_tcp_port"], reason)

    def _fields_here(self, path: str, page: Page) -> list[str] | None:
        """Those that this firmware has for the page, if it or another item of its kind shows them."""
        for other in [path, *self._held.item_paths(syntax.parent(path))] if self._lists_all else []:
            now = self._held.pages.get(other, {})
            alike = all(now.get(name) == page.get(name) for name in ("type", "method", "version", "protocol"))
            is_item = _is_positional(path) or _item_of(self._wanted, path) == path
            if now and (alike or (other == path and not _is_positional(path))) and (other == path or is_item):
                return self._held.field_names[other]
        return None

    def _declare(self, path: str, page: Page) -> None:
        now, known = self._held.pages.get(path, {}), self._fields_here(path, page)
        declared = {}
        for name, text in page.items():
            if text == MASK:
                continue  # the device keeps a secret that it does not export
            text = text.rstrip("\n") if name in fields.MULTI_LINE else text
            try:
                if known is not None and name not in known and not self._target.same_firmware:
                    raise ValueError("this firmware has no such field.")
                if not comparison.is_same_value(name, text, now.get(name, "")):
                    syntax.format_assignment(syntax.parse_field_name(name), text)
            except ValueError as err:
                is_rule = fields.first_position(syntax.parent(path)) == 0
                if is_rule and name != "description" and text not in ("", fields.rule_default(name)):
                    self._leave_chain(path, f"rule {syntax.leaf(path)} would lose its {name}")
                    return
                if text:
                    self._note(f"{path} {name}", str(err).removesuffix("."))
            else:
                if not text and not self._held.exists(path):
                    continue  # a new item starts with the device's default, which a second restore clears
                secret = (path, name) in self.secrets.filled or masking.mask_value(name, text) != text
                declared[name] = DeclaredValue(
                    text, f"backup {masking.mask_path(path)} {name}", secret and bool(text)
                )
        if declared:
            self.desired.pages[path] = declared
            if _is_positional(path):
                self.desired.list_lengths[syntax.parent(path)] = int(syntax.leaf(path))

    def _leave_chain(self, rule: str, reason: str) -> None:
        """A rule that lacks a condition matches more traffic than it did."""
        chain = syntax.parent(rule)
        self._leave(chain, reason)
        self.desired.list_lengths.pop(chain, None)
        for path in [path for path in self.desired.pages if syntax.parent(path) == chain]:
            del self.desired.pages[path]

    def _remove_the_rest(self) -> None:
        """Lists of positions are cut to the backup's length, and named items that it lacks are deleted."""
        wanted = Export()
        for path in self._wanted:
            wanted.add_path(path)
        pending = list(self._held.item_paths("/settings"))
        while pending:
            path = pending.pop(0)
            if path in self._spared or path == snapshot.LICENSE_SECTION:
                continue
            is_item = _item_of(self._held.pages, path) == path and not fields.matches(path, _BUILT_IN)
            if path == syntax.section(path) and path not in self._known and not self._target.same_firmware:
                self._note(path, "the backup, which is of another firmware, has nothing for it")
            elif is_item and not wanted.exists(path):
                self._remove(path)
            elif fields.first_position(path) is not None:
                self.desired.list_lengths.setdefault(path, 0)
            else:
                pending += self._held.item_paths(path)
        self.desired.pruned_lists = set(self.desired.list_lengths)

    def _remove(self, path: str) -> None:
        # A community's source may have a slash, which makes it look like two levels.
        split = syntax.parent(path) == fields.SNMP and self._held.item_paths(path)
        if split or not _can_be_typed(path):
            self._note(path, f"{_UNTYPABLE}, so it is not deleted")
        else:
            self.desired.removals.append(Removal(path, {}, "backup"))
