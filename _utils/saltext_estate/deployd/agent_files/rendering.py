"""Renders the files that pillar declares: ``config.yaml``, the CA and two systemd units."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import yaml

from saltext_estate.core.config import secrets, validation
from saltext_estate.core.host import systemd
from saltext_estate.core.redaction import Redactor
from saltext_estate.deployd import pillar
from saltext_estate.deployd.config import DeploydConfig

from .config_secrets import ConfigDocument

MANAGED_HEADER = "# Written by saltext-estate.\n"


class RenderedConfig(NamedTuple):
    """The text of ``config.yaml``, and the keys in it whose values came from ``sdb://``."""

    text: str
    sdb_keys: set[str]


def render_config(
    config: DeploydConfig, resolve_sdb: secrets.Resolver, render_template: Callable[[dict[str, Any]], str]
) -> RenderedConfig:
    """Return ``config.yaml``, with its ``sdb://`` addresses looked up."""
    declared = pillar.config_yaml_data(config)
    resolved = validation.parse_argument(
        "pillar deployd:config",
        lambda data: validation.to_plain_data(secrets.resolve_nested(data, resolve_sdb)),
        declared,
    )
    redactor = Redactor()
    redactor.add_resolved(declared, resolved)
    if config.config_template:
        text = render_template(resolved)
    else:
        text = MANAGED_HEADER + yaml.safe_dump(resolved, sort_keys=False, allow_unicode=True)
    return RenderedConfig(text, ConfigDocument(text).keys_with_secrets(redactor))


def render_ca_and_units(config: DeploydConfig) -> dict[str, str | None]:
    """Return the texts of the CA and the units by name, with None for a file that pillar does not declare."""
    return {
        "ca": config.bao_ca_pem or None,
        "interval": _render_timer_drop_in(config),
        "proxy": _render_proxy_unit(config),
    }


def _render_timer_drop_in(config: DeploydConfig) -> str | None:
    if not config.interval:
        return None
    interval = f"{config.interval:g}s"
    # The empty assignment clears the packaged schedule. Without OnActiveSec, the timer would never begin.
    return f"{MANAGED_HEADER}[Timer]\nOnCalendar=\nOnActiveSec={interval}\nOnUnitActiveSec={interval}\n"


def _render_proxy_unit(config: DeploydConfig) -> str | None:
    if not config.proxy_command:
        return None
    return (
        f"{MANAGED_HEADER}[Unit]\nDescription=Proxy for {config.package}\nAfter=network-online.target\n\n"
        f"[Service]\nUser={config.user}\nExecStart={systemd.format_exec_start(config.proxy_command)}\n"
        "Restart=on-failure\nRestartSec=5\n\n[Install]\nWantedBy=multi-user.target\n"
    )
