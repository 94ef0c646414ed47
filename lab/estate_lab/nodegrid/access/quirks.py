"""The behaviours of consoles, logs, sessions and outlets that no public source describes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass
class AccessQuirks:
    """One possible behaviour of a unit. The defaults are the most likely."""

    # Consoles
    announces_attachment: bool = False  # a notice that ends in "attached]" follows the banner
    read_only_console: Literal["watches", "refused"] = "watches"
    terminated_console: Literal["returns to cli", "closes login"] = "returns to cli"
    answers_to_port_after_rename: bool = False

    # Commands whose names are only inferred, and so may not exist
    has_port_log: bool = True
    has_terminate: bool = True
    has_outlet_on_and_off: bool = True
    terminate_asks: bool = True

    # How the commands that exist at a path can be listed
    has_help: bool = True
    has_tab_completion: bool = True

    # Viewers and messages
    port_log_in_viewer: bool = True
    viewer_breaks_lines: bool = True
    outlet_wording: Literal[0, 1, 2] = 0
