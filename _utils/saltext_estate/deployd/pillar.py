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

from .config import POD_PORT, Agent, DeploydConfig, Rollout
from .package import download

PORT_HINT = f"{POD_PORT} is the port inside tenancy's pod, while OpenZiti intercepts 443."

_SECRETS = ("download_token", "gitea_token", "bootstrap_grant")
# The Ansible role leaves these empty to mean their defaults.
_MAY_BE_EMPTY = ("base_url", "deb_url", "sha256", "bao_ca_pem", *_SECRETS)


def _source(pillar: Pillar) -> Any:
    source = validation.to_plain_data(pillar.get("deployd"))
    if not isinstance(source, dict):
        return source
    return {
        key: value for key, value in source.items() if key not in _MAY_BE_EMPTY or value not in ("", None)
    }


def applies(pillar: Pillar) -> bool:
    """The master's id has only ``rollout``."""
    source = pillar.get("deployd")
    return "deployd" in pillar and not (isinstance(source, Mapping) and set(source) == {"rollout"})


def check(pillar: Pillar, findings: Diagnostics, resolve: secrets.Resolver) -> None:
    if applies(pillar):
        read(pillar, findings, resolve)
    elif "deployd" in pillar:
        validation.load(Rollout, pillar["deployd"]["rollout"], "deployd:rollout", findings, None)


def read(pillar: Pillar, findings: Diagnostics, resolve: secrets.Resolver) -> DeploydConfig | None:
    """Without ``resolve``, a secret keeps its ``sdb://`` address, to be looked up when it is needed."""
    wanted = validation.load(DeploydConfig, _source(pillar), "deployd", findings, resolve)
    if wanted is None:
        return None
    errors = len(findings.errors)
    download.check_addresses(wanted, findings)
    for key in _SECRETS:
        with findings.catch_at(f"pillar deployd:{key}"):
            secrets.read_token(getattr(wanted, key), None)
    with findings.catch_at("pillar deployd:config"):
        secrets.resolve_nested(wanted.config, resolve)
    if wanted.misses_intercept(*transport_and_port(agent_config(wanted))):
        findings.error(
            f"pillar deployd:{'' if wanted.tenancy.port == POD_PORT else 'config:'}tenancy:port",
            f"{PORT_HINT} With transport sdk, write 443, or set deployd:allow_tenancy_port_8081.",
        )
    if wanted.volumes_on_absent == "purge" and re.search(wanted.prod_pattern, wanted.env_id):
        findings.warn("pillar deployd:volumes_on_absent", "the agent never purges in production.")
    if wanted.purge_data and wanted.package not in Path(wanted.data_dir).name:
        findings.error(
            "pillar deployd:data_dir", f"purge_data deletes only a folder named after {wanted.package}."
        )
    return wanted if len(findings.errors) == errors else None


def load(pillar: Pillar) -> DeploydConfig:
    _need(pillar)
    findings = Diagnostics()
    return findings.value_or_raise(read(pillar, findings, None))


def load_agent(pillar: Pillar) -> Agent:
    """Only the keys that say where the agent is, so that it can be examined while others are wrong."""
    source = _need(pillar)
    if isinstance(source, dict):
        source = {key: value for key, value in source.items() if key in Agent.model_fields}
    return validation.load_or_raise(Agent, source, "deployd")


def _need(pillar: Pillar) -> Any:
    if not applies(require_rendered(pillar, "deployd")):
        raise InputError("This minion's pillar has no deployd settings.")
    return _source(pillar)


def agent_config(wanted: DeploydConfig) -> dict[str, Any]:
    """The content of ``config.yaml``."""
    generated = {
        "env_id": wanted.env_id,
        "site": wanted.site,
        "transport": wanted.transport,
        "identity": str(wanted.identity),
        "volumes_on_absent": wanted.volumes_on_absent,
        "tenancy": wanted.tenancy.model_dump(),
        **({"bao": {"ca_file": wanted.ca_file}} if wanted.bao_ca_pem else {}),
    }
    return dict(salt.utils.dictupdate.update(generated, wanted.config))


def transport_and_port(content: Any) -> tuple[object, object]:
    if not isinstance(content, Mapping) or not isinstance(content.get("tenancy"), Mapping):
        return None, None
    return content.get("transport", "sdk"), content["tenancy"].get("port")
