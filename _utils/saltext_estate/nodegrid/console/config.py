"""The model of pillar ``nodegrid:console``, and of the same key in a port."""

from __future__ import annotations

from saltext_estate.core.config.validation import Model, Secret, Text


class ConsoleConfig(Model):
    """How `nodegrid.console` talks to the equipment on a port. Nothing here is stored on the Nodegrid."""

    username: Text | None = None
    """The user name to give if the equipment asks for one."""
    password: Secret | None = None
    """The password to give if the equipment asks for one."""
