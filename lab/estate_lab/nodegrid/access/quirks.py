"""The behaviours of consoles, logs, sessions and outlets that no public source describes."""

from __future__ import annotations

import random
from dataclasses import dataclass
from typing import Literal, get_args, get_type_hints


@dataclass
class AccessQuirks:
    """One possible behaviour of a unit. The defaults are the most likely."""

    # Consoles
    announces_attachment: bool = False  # a notice that ends in "attached]" follows the banner
    read_only_console: Literal["watches", "refused"] = "watches"
    terminated_console: Literal["returns to cli", "is an error", "closes login"] = "returns to cli"
    answers_to_port_after_rename: bool = False

    # Commands whose names are only inferred, and so may not exist
    has_port_log: bool = True
    has_terminate: bool = True
    has_outlet_on_and_off: bool = True
    terminate_asks: bool = True
    outlet_asks: bool = False

    # How the commands that exist at a path can be listed
    has_help: bool = True
    has_tab_completion: bool = True

    # Viewers and messages
    port_log_in_viewer: bool = True
    viewer_breaks_lines: bool = True
    viewer_at_end: Literal["prompts", "redraws", "is silent", "exits"] = "prompts"
    outlet_wording: Literal[0, 1, 2] = 0
    table_headers: Literal[0, 1] = 0
    escape_help: Literal[0, 1] = 0

    @classmethod
    def seeded(cls, seed: int) -> AccessQuirks:
        """Return quirks that are chosen at random, but the same for the same seed."""
        generator = random.Random(seed)
        quirks = cls()
        for name, type_hint in get_type_hints(cls).items():
            setattr(quirks, name, generator.choice(get_args(type_hint) or (True, False)))
        return quirks
