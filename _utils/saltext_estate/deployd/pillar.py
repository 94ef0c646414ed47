"""Reads and checks pillar ``deployd``."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import salt.utils.dictupdate

from saltext_estate.core.config import secrets, validation
from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.errors import InputError
from saltext_estate.core.runtime.pillar_loader import Pillar, require_rendered

from .config import POD_PORT, AgentSettings, DeploydConfig, Rollout
from .package import download
from .provider import DeploydProvider

PORT_HINT = f"{POD_PORT} is the port inside tenancy's pod, while OpenZiti intercepts 443."

_SECRET_KEYS = ("download_token", "gitea_token", "bootstrap_grant")
# The Ansible role leaves these keys empty to get their defaults.
_EMPTY_MEANS_DEFAULT = ("base_url", "deb_url", "sha256", "bao_ca_pem", *_SECRET_KEYS)


def _raw_settings(pillar: Pillar) -> Any:
    """Return pillar ``deployd`` as plain data, without the empty keys that stand for a default."""
    settings = validation.to_plain_data(pillar.get("deployd"))
    if not isinstance(settings, dict):
        return settings
    return {
        key: value
        for key, value in settings.items()
        if key not in _EMPTY_MEANS_DEFAULT or value not in ("", None)
    }


def check(pillar: Pillar, diagnostics: Diagnostics, resolve_sdb: secrets.Resolver) -> None:
    """Add every error and warning of pillar ``deployd`` to ``diagnostics``."""
    if DeploydProvider().applies(pillar):
        _parse(pillar, diagnostics, resolve_sdb)
    elif "deployd" in pillar:
        validation.load(Rollout, pillar["deployd"]["rollout"], "deployd:rollout", diagnostics, None)


def _parse(pillar: Pillar, diagnostics: Diagnostics, resolve_sdb: secrets.Resolver) -> DeploydConfig | None:
    """
    Return the settings, or None after adding their errors to ``diagnostics``.

    Without ``resolve_sdb``, a secret keeps its ``sdb://`` address, to be looked up when it is needed.
    """
    config = validation.load(DeploydConfig, _raw_settings(pillar), "deployd", diagnostics, resolve_sdb)
    if config is None:
        return None
    earlier_error_count = len(diagnostics.errors)
    download.check_urls(config, diagnostics)
    for key in _SECRET_KEYS:
        with diagnostics.catch_at(f"pillar deployd:{key}"):
            secrets.read_token(getattr(config, key), None)
    with diagnostics.catch_at("pillar deployd:config"):
        secrets.resolve_nested(config.config, resolve_sdb)
    if config.is_wrong_tenancy_port(*transport_and_port(config_yaml_data(config))):
        diagnostics.error(
            f"pillar deployd:{'' if config.tenancy.port == POD_PORT else 'config:'}tenancy:port",
            f"{PORT_HINT} With transport sdk, write 443, or set deployd:allow_tenancy_port_8081.",
        )
    if config.volumes_on_absent == "purge" and re.search(config.prod_pattern, config.env_id):
        diagnostics.warn("pillar deployd:volumes_on_absent", "the agent never purges in production.")
    if config.purge_data and config.package not in Path(config.data_dir).name:
        diagnostics.error(
            "pillar deployd:data_dir", f"purge_data deletes only a folder named after {config.package}."
        )
    return config if len(diagnostics.errors) == earlier_error_count else None


def load(pillar: Pillar) -> DeploydConfig:
    """Return the settings, without looking up their secrets. Raise InputError with all of their errors."""
    _require_agent(pillar)
    diagnostics = Diagnostics()
    return diagnostics.value_or_raise(_parse(pillar, diagnostics, None))


def load_agent_settings(pillar: Pillar) -> AgentSettings:
    """Return only the settings that locate the agent, so that it can be examined while others are wrong."""
    _require_agent(pillar)
    settings = _raw_settings(pillar)
    if isinstance(settings, dict):
        settings = {key: value for key, value in settings.items() if key in AgentSettings.model_fields}
    return validation.load_or_raise(AgentSettings, settings, "deployd")


def _require_agent(pillar: Pillar) -> None:
    if not DeploydProvider().applies(require_rendered(pillar, "deployd")):
        raise InputError("This minion's pillar has no deployd settings.")


def config_yaml_data(config: DeploydConfig) -> dict[str, Any]:
    """Return the data for ``config.yaml``: the generated keys, with pillar ``config`` merged over them."""
    generated = {
        "env_id": config.env_id,
        "site": config.site,
        "transport": config.transport,
        "identity": str(config.identity),
        "volumes_on_absent": config.volumes_on_absent,
        "tenancy": config.tenancy.model_dump(),
        **({"bao": {"ca_file": config.ca_file}} if config.bao_ca_pem else {}),
    }
    return dict(salt.utils.dictupdate.update(generated, config.config))


def transport_and_port(config_data: Any) -> tuple[object, object]:
    """Return the transport and tenancy's port from the data of ``config.yaml``, or None for both."""
    if not isinstance(config_data, Mapping) or not isinstance(config_data.get("tenancy"), Mapping):
        return None, None
    return config_data.get("transport", "sdk"), config_data["tenancy"].get("port")
