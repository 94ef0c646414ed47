"""The playbook's ``last_bootstrap_config.yml``, read and written in its own keys."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from saltext_estate.core.config import safe_yaml, validation
from saltext_estate.core.errors import InputError
from saltext_estate.core.host import file_io
from saltext_estate.k8s_bringup.config.fields import is_address, parse_address, parse_subnet
from saltext_estate.k8s_bringup.config.networks import NETWORKS
from saltext_estate.k8s_bringup.host.context import Host

from .config import PUBLIC_REGISTRIES, BringupConfig
from .pillar import UNSET, with_default_url

_EDGES = tuple(f"{name}_{edge}_address" for name in NETWORKS for edge in ("start", "end"))
_DERIVED = (*_EDGES, "external_oam_node_0_address", "external_oam_node_1_address")
PROXY_KEYS = ("docker_http_proxy", "docker_https_proxy")
KEYS = (
    "system_mode",
    "timezone",
    "distributed_cloud_role",
    "management_dynamic_address_allocation",
    "cluster_host_dynamic_address_allocation",
    *(f"{name}_subnet" for name in list(NETWORKS)[:-1]),
    "external_oam_gateway_address",
    "external_oam_floating_address",
    "management_multicast_subnet",
    "dns_servers",
    *PROXY_KEYS,
    "docker_no_proxy",
    *_DERIVED,
    "apiserver_cert_sans",
    "k8s_root_ca_cert",
    "k8s_root_ca_key",
    "apiserver_oidc",
    "docker_registries",
)

Inputs = dict[str, Any]  # by the playbook's names, with None for whatever is not set


def file_path(host: Host) -> Path:
    return host.permanent_dir / "last_bootstrap_config.yml"


def completed_flag_path(host: Host) -> Path:
    return host.permanent_dir / ".bootstrap_completed"


def build_content(host: Host) -> dict[str, Any]:
    """What the file is to hold."""
    values = host.config.model_dump(include=set(KEYS))
    values |= {key: values[key] or "derived" for key in _DERIVED}
    values |= {key: host.proxies.get(key.removeprefix("docker_").upper(), "undef") for key in PROXY_KEYS}
    values |= {
        "dns_servers": ",".join(values["dns_servers"]),
        "docker_no_proxy": ",".join(sorted(values["docker_no_proxy"])) or None,
        "apiserver_oidc": values["apiserver_oidc"] or {},
        "docker_registries": {name: {"url": None} for name in PUBLIC_REGISTRIES}
        | values["docker_registries"],
    }
    return {f"prev_{key}": values[key] for key in KEYS}


def dump(content: Mapping[str, Any]) -> str:
    return yaml.safe_dump(dict(content), sort_keys=False, default_flow_style=None, width=1000)


def normalize(content: Mapping[str, Any]) -> Inputs:
    """One spelling for each value, whoever saved it. A key that is not there has its default."""
    values = {key: content.get(f"prev_{key}", BringupConfig.model_fields[key].default) for key in KEYS}
    # In 2019 the registries were written without indentation, and so are keys of the file itself.
    strays = {key: value for key, value in content.items() if not key.startswith("prev_")}
    values["docker_registries"] = _urls(values["docker_registries"] or strays)
    for key in ("dns_servers", "docker_no_proxy", "apiserver_cert_sans"):
        items = values[key].split(",") if isinstance(values[key], str) else values[key] or ()
        values[key] = sorted({_plain(str(item).strip().lower()) for item in items if item not in UNSET})
    values["system_mode"] = str(values["system_mode"]).lower()
    values = {key: None if value in (*UNSET, []) else value for key, value in values.items()}
    for key, value in values.items():
        if key.endswith(("_subnet", "_address")) and (value or key not in _DERIVED):
            read = parse_subnet if key.endswith("_subnet") else parse_address
            values[key] = validation.parse_argument(f"prev_{key}", read, value)
    return values


def _urls(registries: Mapping[str, Any]) -> dict[str, str]:
    """Those that are not the registry's own. Today's playbook writes a missing one as ``None``."""
    given = {name: one.get("url") if isinstance(one, dict) else one for name, one in registries.items()}
    urls = with_default_url({name: url for name, url in given.items() if url not in (*UNSET, "None")})
    return {name: _plain(url) for name, url in urls.items() if url and url != name}


def _plain(host: str) -> str:
    bare = host.removeprefix("[").removesuffix("]")
    return parse_address(bare) if is_address(bare) else host


def load(host: Host) -> tuple[Inputs, int] | None:
    """The last run's inputs and its start index, if there was one."""
    if not (file := file_path(host)).exists():
        return None
    content = safe_yaml.parse_mapping(file_io.read_text(file, str(file)), str(file))
    # Only the playbooks that start at 1 save floating addresses.
    index = host.record.get("start_index", 1 if "prev_management_floating_address" in content else 2)
    try:
        return (normalize(content), index) if content else None
    except InputError as err:
        raise InputError(f"{file}, {err} Mend the file, or move it away.") from None
    except (TypeError, AttributeError):
        raise InputError(f"{file} holds a value that makes no sense. Mend it, or move it away.") from None
