"""Renders the files that pillar declares: the configuration, the CA and two units."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import yaml

from saltext_estate.core.config import secrets, validation
from saltext_estate.core.host import systemd
from saltext_estate.core.redaction import Redactor
from saltext_estate.deployd import pillar
from saltext_estate.deployd.config import DeploydConfig

from .config_secrets import Document

MARK = "# Written by saltext-estate.\n"


class ConfigText(NamedTuple):
    text: str
    sdb_keys: set[str]  # those whose values came from sdb://


def config_text(
    wanted: DeploydConfig, resolve: secrets.Resolver, render_template: Callable[[dict[str, Any]], str]
) -> ConfigText:
    """Return ``config.yaml``, with its ``sdb://`` addresses looked up."""
    declared = pillar.agent_config(wanted)
    resolved = validation.parse_argument(
        "pillar deployd:config",
        lambda data: validation.to_plain_data(secrets.resolve_nested(data, resolve)),
        declared,
    )
    redactor = Redactor()
    redactor.add_resolved(declared, resolved)
    if wanted.config_template:
        text = render_template(resolved)
    else:
        text = MARK + yaml.safe_dump(resolved, sort_keys=False, allow_unicode=True)
    return ConfigText(text, Document(text).keys_holding(redactor))


def other_texts(wanted: DeploydConfig) -> dict[str, str | None]:
    """Return the CA and the units by name, with None for a file that pillar does not declare."""
    return {"ca": wanted.bao_ca_pem or None, "interval": _interval(wanted), "proxy": _proxy_unit(wanted)}


def _interval(wanted: DeploydConfig) -> str | None:
    """The empty assignment clears the packaged schedule. Without OnActiveSec, the timer would never begin."""
    if not wanted.interval:
        return None
    every = f"{wanted.interval:g}s"
    return f"{MARK}[Timer]\nOnCalendar=\nOnActiveSec={every}\nOnUnitActiveSec={every}\n"


def _proxy_unit(wanted: DeploydConfig) -> str | None:
    if not wanted.proxy_command:
        return None
    return (
        f"{MARK}[Unit]\nDescription=Proxy for {wanted.package}\nAfter=network-online.target\n\n"
        f"[Service]\nUser={wanted.user}\nExecStart={systemd.format_exec_start(wanted.proxy_command)}\n"
        "Restart=on-failure\nRestartSec=5\n\n[Install]\nWantedBy=multi-user.target\n"
    )
