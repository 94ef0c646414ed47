"""
Variations of the emulated device, and faults to inject.

A quirk is a behaviour of a real Nodegrid that no public source describes. A test can choose each one.
"""

from __future__ import annotations

import random
from dataclasses import dataclass, fields
from typing import Literal, get_args, get_origin, get_type_hints

# Three plausible wordings of each message. Quirks.wording selects one.
_WORDINGS = {
    "expired": (
        "You are required to change your password immediately (administrator enforced).",
        "WARNING: Your password has expired.",
        "",
    ),
    "question": ("Are you sure? (yes, no)  :", "Proceed (yes, no)  : ", "Continue?\n(yes, no)  :"),
    "import_notice": (
        "Enter the settings, then press Ctrl-D to finish.\n",
        "Paste the lines below.\nUse <Ctrl-D> to finish.",
        "\nType CTRL+D to finish.\n\n",
    ),
    "import_ok": ("Result: {} import succeeded", "Result: {} has succeeded", "Result: {} - succeeded"),
    "import_failed": ("Result: {} import failed", "Result: {} was rejected", "Result: {} - aborted"),
    "import_summary": ("", "Import finished.", "Paths read; error count follows above."),
    "bad_field": ("Error: {}: {}", "Error: Field '{}' - {}", "Error: Validation of {} did not pass ({})"),
    "config_start": ("", "Transaction started.", "Changes must be confirmed in time."),
    "config_confirm": ("", "Configuration confirmed.", "Done"),
    "config_revert": ("", "Configuration reverted.", "Done"),
    "no_transaction": ("Error: No configuration transaction", "", "Nothing to do."),
    "licence_twice": (
        "Error: License Already Installed",
        "Error: license_key: license already installed.",
        "Error: LICENSE ALREADY INSTALLED",
    ),
    "form": ("toolkit", "software_upgrade", "maintenance"),
}


@dataclass
class Quirks:
    """One possible behaviour of a device. The defaults are the most likely."""

    wording: Literal[0, 1, 2] = 0

    # The terminal
    bell: Literal["before", "after", "none"] = "before"
    colour: bool = False
    doubled_returns: bool = False
    redraws_long_echo: bool = False
    max_columns: Literal[65535, 80] = 65535
    paging_can_be_disabled: bool = True
    plus_in_forms: bool = True
    new_hostname_at_once: bool = True

    # Reading and quoting
    header_on_empty_table: bool = True
    show_quotes_values: bool = False
    licence_keys: Literal["tail", "whole", "hidden"] = "tail"
    exports_snmp_passwords: bool = True
    inactive_fields_last: bool = False
    semicolon_splits_quotes: bool = False
    error_stops_line: bool = True
    backslash_escapes: bool = False
    delete_asks: bool = True
    import_replaces_tables: bool = True  # DHCP ranges and hosts, and servers: a row that it lacks is gone
    import_explains_failure: bool = True

    # Transactions
    timer_starts_at: Literal["start", "first change"] = "start"
    activity_restarts_timer: bool = False
    on_disconnect: Literal["wait", "revert", "keep"] = "wait"
    confirm_from_other_login: Literal["works", "error", "ignored"] = "works"
    conflict_at: Literal["start", "write"] = "start"
    cut_off_login: Literal["drops", "hangs", "survives"] = "drops"

    # Logins and maintenance
    forced_change_in: Literal["authentication", "terminal"] = "authentication"
    after_forced_change: Literal["prompt", "close", "hang"] = "prompt"
    restore_reboots: bool = False

    # Ports and choices
    exports_port_name: bool = True
    rename_takes: Literal["port", "name", "either"] = "port"  # its physical port, or its current name
    grants_after_rename: Literal["follow", "vanish", "keep the old name"] = "follow"
    revert_undoes_rename: bool = True
    lists_choices: Literal["before", "after", "abridged", "never"] = "before"  # with --with-options

    def message(self, key: str, *args: str) -> str:
        """Return a message of the device in the selected wording, with ``args`` filled in."""
        return _WORDINGS[key][self.wording].format(*args)

    @classmethod
    def seeded(cls, seed: int) -> Quirks:
        """Return quirks that are chosen at random, but the same for the same seed."""
        generator = random.Random(seed)
        type_hints = get_type_hints(cls)
        quirks = cls()
        for field in fields(cls):
            type_hint = type_hints[field.name]
            options = get_args(type_hint) if get_origin(type_hint) else (True, False)
            setattr(quirks, field.name, generator.choice(options))
        return quirks


@dataclass
class Faults:
    """Faults to inject. A pattern is a regular expression that is searched in each command and fires once."""

    latency: float = 0.0  # real seconds before each reply
    login_seconds: float = 0.0  # real seconds before a login is accepted or refused
    max_startups: int = 0  # as in sshd: drop a connection while this many have yet to log in
    split: int = 0  # send output in pieces of this many bytes
    split_at_line_ends: bool = False  # pause before each line end, where text can pass for a prompt
    drop_before: str = ""  # close the connection instead of running the command
    drop_after: str = ""  # run the command, then close the connection without a reply
    hang_on: str = ""  # never answer the command
    rival_before: str = ""  # another user commits `Device.rival` just before the command
    skipped_matches: int = 0  # a pattern lets this many matching commands pass before it fires
    import_seconds_per_line: float = 0.0  # on the device's clock
    import_skips: str = ""  # an import passes over the lines of this path without a word
    ignored_fields: tuple[str, ...] = ()  # accepted, then not stored
    upgrade_fails: bool = False  # once: the unit reboots, and comes back on its old version
    upgrade_loses: str = ""  # once: this "PATH FIELD" is back at its default after an upgrade
    corrupts_upload: bool = False  # once: a byte of a file is lost before its checksum is taken
