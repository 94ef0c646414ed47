"""
Finds the reasons not to make a removal: it would cut the connection in use, or the item is still needed.

Such a removal is shown as needing consent, and the device's other changes go ahead. A lock-out that cannot be
foreseen is left to the transaction and its test login.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import InputError
from saltext_estate.nodegrid.config import SafetyConfig
from saltext_estate.nodegrid.settings import open_transactions
from saltext_estate.nodegrid.settings.planning.edits import Edit, Plan
from saltext_estate.nodegrid.settings.text import fields, lists, syntax
from saltext_estate.nodegrid.settings.text.export import Export, Page
from saltext_estate.nodegrid.settings.writing import cli_steps, lockout
from saltext_estate.nodegrid.transport import ssh
from saltext_estate.nodegrid.transport.connection import Connection

Pages = dict[str, Page]  # by path

_DO_IT_IN_PILLAR = "To do it anyway, declare the value in nodegrid:settings, or the item in nodegrid:absent."
_ADDRESS_FIELDS = "ipv{0}_mode ipv{0}_address ipv{0}_bitmask ipv{0}_prefix_length ipv{0}_gateway"
_LINK_FIELDS = "connect_automatically block_unsolicited_* ethernet_interface vlan_id slaves bridge_interfaces"


def _pages_after(current: Export, edits: list[Edit]) -> Pages:
    """Return the device's pages as ``edits`` leave them, though not renumbered."""
    pages = dict(current.pages)
    for edit in edits:
        for path in edit.deleted_pages:
            pages.pop(path, None)
        if edit.action != "delete":
            page = edit.old | edit.new
            pages[edit.path] = {name: page[name] for name in page if page[name] and name not in edit.dropped}
    return pages


def _covers_port(ports: str, port: str) -> bool:
    """Return whether a rule's port or range takes in ``port``. Anything that is not understood may."""
    first_port, _, last_port = ports.partition(":")
    with suppress(ValueError):
        return int(first_port) <= int(port) <= int(last_port or first_port)
    return True


def _may_admit_ssh(pages: Pages, family: str, port: str) -> bool:
    """Return False only if the INPUT chain is certain to refuse a new SSH connection from outside."""
    firewall = f"/settings/ipv{family}_firewall"
    rules = [path for path in pages if syntax.parent(path) == f"{firewall}/chains/INPUT"]
    for path in sorted(rules, key=lambda path: int(syntax.leaf(path))):
        rule = pages[path]
        conditions = {name for name, value in rule.items() if fields.rule_default(name) not in (None, value)}
        conditions -= {"target", "description", "reject_with", "protocol", "destination_port"}
        is_other_traffic = (
            rule.get("protocol") in ("udp", "icmp")
            or rule.get("input_interface") == "lo"
            or not _covers_port(rule.get("destination_port", ""), port)
            or ("enable_state_match" in conditions and "new" not in conditions)
        )
        is_reversed = any(name.startswith("reverse_") for name in conditions)
        if rule.get("target") == "LOG" or (is_other_traffic and not is_reversed):
            continue
        if rule.get("target") not in ("DROP", "REJECT"):
            return True
        if not conditions:
            return False
    return pages.get(f"{firewall}/policy", {}).get("INPUT") != "DROP"


class ObstacleFinder:
    """Checks plans that have removals against one export of the device."""

    def __init__(
        self, connection: Connection, safety: SafetyConfig, current: Export, relied_names: Mapping[str, str]
    ) -> None:
        """``relied_names`` says, by physical port, where pillar has a path with the port's present name."""
        self._relied_names = relied_names
        self._connection = connection
        self._config = connection.config
        self._endpoint = connection.get_session().endpoint
        self._safety = safety
        self._current = current
        self._own_account = f"{fields.ACCOUNTS}/{self._config.username}"

    def find(self, plan: Plan) -> str:
        """Return why the removals in ``plan`` cannot all be made, and what to do. Return "" if they can."""
        removals = [edit for edit in plan.edits if edit.is_removal or edit.restored]
        try:
            plan.diagnostics.raise_errors()
            cli_steps.build_steps(removals)
        except InputError:
            return "The earlier value cannot be set again. Declare another in nodegrid:settings."
        pages = _pages_after(self._current, plan.edits)
        checks = (
            self._check_account,
            self._check_references,
            self._check_port_name,
            self._check_positions,
            self._check_connection,
            self._check_firewall,
            self._check_transactions,
        )
        obstacles = (check(edit, plan, pages) for edit in removals for check in checks)
        return next(filter(None, obstacles), "")

    def _check_account(self, edit: Edit, plan: Plan, pages: Pages) -> str:
        """Keep the account in use, and what lets it log in and configure the device."""
        user = self._config.username
        advice = "Log in with another account first, by changing proxy:username."
        if edit.is_removal and edit.path == self._own_account:
            return f"The pack logs in as {user}. {advice}"
        section = syntax.section(edit.path)
        if section in (fields.ACCOUNTS, fields.GROUPS) and edit.affects_access:
            try:
                lockout.check_own_permissions(plan.edits, self._current, user)
            except InputError:
                return f"The pack logs in as {user}, who would lose configure_system. {advice}"
        if self._own_account in self._current.pages:
            return ""
        remote_servers = [
            path
            for path in pages
            if syntax.parent(path) == fields.AUTH_SERVERS and "remote_server" in pages[path]
        ]
        profile = "/".join([*edit.path.split("/")[:4], "profile"])
        may_configure = self._current.pages.get(profile, {}).get("configure_system") == "yes"
        loses_group = may_configure and (
            pages.get(profile, {}).get("configure_system") != "yes" or "remote_groups" in edit.restored
        )
        if loses_group or (syntax.parent(edit.path) == fields.AUTH_SERVERS and not remote_servers):
            return f"The pack logs in as {user}, a remote account that may depend on this. {_DO_IT_IN_PILLAR}"
        return ""

    def _check_references(self, edit: Edit, plan: Plan, pages: Pages) -> str:
        """Keep a group that has members and a chain that a rule jumps to, and name no group that is gone."""
        name = syntax.leaf(edit.path)
        users = []
        if edit.is_removal and syntax.parent(edit.path) == fields.GROUPS:
            users = [path for path, page in pages.items() if name in fields.groups_in(page)]
        elif edit.is_removal and lists.first_position(edit.path) == 0:
            chains = f"{syntax.parent(edit.path)}/"
            users = [path for path in pages if path.startswith(chains) and pages[path].get("target") == name]
        if users:
            return f"It is still used by {format_names(users)}. Change or delete that first."
        for group in fields.groups_in(edit.restored):
            if not any(f"{path}/".startswith(f"{fields.GROUPS}/{group}/") for path in pages):
                return f"Its earlier group {group} is gone. Declare another in nodegrid:settings."
        return ""

    def _check_port_name(self, edit: Edit, plan: Plan, pages: Pages) -> str:
        """Keep a port's name while a declared path has it."""
        location = self._relied_names.get(syntax.leaf(edit.path)) if edit.is_rename else None
        return (
            f"The name is still used at {location}. Write {syntax.leaf(edit.path)} there." if location else ""
        )

    def _check_positions(self, edit: Edit, plan: Plan, pages: Pages) -> str:
        """Delete no rule or server before one that this run addresses by its position."""
        if not lists.is_numbered(edit.path):
            return ""
        siblings = self._current.item_paths(syntax.parent(edit.path))
        managed = [
            path
            for path in siblings
            if path in plan.locations.values() and pages.get(path, {}).get("method") != "local"
        ]
        if managed and any(path not in pages for path in siblings[: siblings.index(managed[-1])]):
            return (
                f"A deletion would renumber {managed[-1]}, which is managed by its position. "
                "Declare the whole list, or plan again after this apply."
            )
        return ""

    @cached_property
    def _addresses(self) -> set[str]:
        """The addresses at which the device is reached now. Empty if only a jump host knows them."""
        return ssh.resolve_addresses(self._config, self._endpoint)

    @cached_property
    def _families(self) -> set[str]:
        """The IP versions that the connection may use."""
        return {"6" if ":" in address else "4" for address in self._addresses} or {"4", "6"}

    @cached_property
    def _port(self) -> str:
        return ssh.effective_settings(self._config, self._endpoint)["port"]

    @cached_property
    def _desired_port(self) -> str:
        return ssh.effective_settings(self._config, self._config.desired_endpoint)["port"]

    @cached_property
    def _connections_in_use(self) -> list[str]:
        """The network connections with the address in use or, if none shows it, the primary one."""
        paths = self._current.item_paths(fields.CONNECTIONS)
        pages = {path: self._current.pages.get(path, {}) for path in paths}
        with_address = [path for path, page in pages.items() if _static_addresses(page) & self._addresses]
        return with_address or [path for path, page in pages.items() if page.get(fields.PRIMARY) == "yes"]

    def _check_connection(self, edit: Edit, plan: Plan, pages: Pages) -> str:
        """Keep the network connection, address and port in use, unless pillar ``proxy`` expects the move."""
        desired = self._config.desired_endpoint
        earlier_port = edit.restored.get("ssh_tcp_port")
        if earlier_port and edit.old.get("ssh_tcp_port") == self._port and earlier_port != self._desired_port:
            return f"This moves the SSH port in use. {_describe_move('port')}"
        if syntax.parent(edit.path) != fields.CONNECTIONS or edit.path not in self._connections_in_use:
            return ""
        if edit.is_removal:
            return "The pack reaches the device through this connection. Change proxy:host to another first."
        patterns = " ".join([_LINK_FIELDS, *map(_ADDRESS_FIELDS.format, self._families)])
        if not any(fields.matches(name, patterns) for name in edit.restored if name in edit.new):
            return ""
        if desired.host != self._endpoint.host:
            new_addresses = _static_addresses(edit.new)
            desired_addresses = ssh.resolve_addresses(self._config, desired)
            if not new_addresses or not desired_addresses or new_addresses & desired_addresses:
                return ""
        return f"This may move the address in use. {_describe_move('host')} {_DO_IT_IN_PILLAR}"

    def _check_firewall(self, edit: Edit, plan: Plan, pages: Pages) -> str:
        """Keep the last rule that admits SSH."""
        match = re.match(r"/settings/ipv([46])_firewall/(policy|chains/INPUT/)", edit.path)
        if not match or match[1] not in self._families:
            return ""
        admits_now = _may_admit_ssh(self._current.pages, match[1], self._port)
        if admits_now and not _may_admit_ssh(pages, match[1], self._desired_port):
            return "The firewall would then refuse the pack's SSH login. Declare a rule that admits it."
        return ""

    def _check_transactions(self, edit: Edit, plan: Plan, pages: Pages) -> str:
        """Leave access alone on firmware that could not roll the change back."""
        if not edit.affects_access or self._safety.allow_unprotected_access_changes:
            return ""
        if self._connection.read_with_reconnect(open_transactions.has_transactions):
            return ""
        return (
            "This could lock the pack out, and this firmware has no transactions to undo that. "
            "Upgrade it, or set pillar nodegrid:allow_unprotected_access_changes to true."
        )


def _static_addresses(page: Page) -> set[str]:
    return set(filter(None, (ssh.canonical_address(page.get(f"ipv{family}_address", "")) for family in "46")))


def _describe_move(proxy_key: str) -> str:
    return (
        f"Set proxy:{proxy_key} to where it goes back to, and proxy:previous:{proxy_key} to where it is now."
    )
