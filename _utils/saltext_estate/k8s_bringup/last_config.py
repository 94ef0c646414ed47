"""Read and write ``last_bootstrap_config.yml``, the last run's inputs, in the playbook's own format."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from saltext_estate.core.config import safe_yaml, validation
from saltext_estate.core.errors import InputError
from saltext_estate.core.host import file_io

from .config import PUBLIC_REGISTRIES, BringupConfig
from .config.fields import is_address, parse_address, parse_subnet
from .config.networks import NETWORKS
from .host.context import Host
from .pillar import UNSET, with_default_url

_RANGE_KEYS = tuple(f"{name}_{bound}_address" for name in NETWORKS for bound in ("start", "end"))
# These are saved as "derived" if pillar does not set them.
_DERIVABLE_KEYS = (*_RANGE_KEYS, "external_oam_node_0_address", "external_oam_node_1_address")
PROXY_KEYS = ("docker_http_proxy", "docker_https_proxy")
# The file's keys, in the playbook's order. Each is written with the prefix "prev_".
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
    *_DERIVABLE_KEYS,
    "apiserver_cert_sans",
    "k8s_root_ca_cert",
    "k8s_root_ca_key",
    "apiserver_oidc",
    "docker_registries",
)

Inputs = dict[str, Any]  # by the playbook's variable names, with None for whatever is not set


def file_path(host: Host) -> Path:
    """Return the path of the last-config file."""
    return host.permanent_dir / "last_bootstrap_config.yml"


def completed_flag_path(host: Host) -> Path:
    """Return the path of the empty file which says that the last run finished."""
    return host.permanent_dir / ".bootstrap_completed"


def build_content(host: Host) -> dict[str, Any]:
    """Return what the file should hold for the current pillar, spelled as the playbook spells it."""
    values = host.config.model_dump(include=set(KEYS))
    values |= {key: values[key] or "derived" for key in _DERIVABLE_KEYS}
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
    """Return the file's content as YAML, with its keys in order."""
    return yaml.safe_dump(dict(content), sort_keys=False, default_flow_style=None, width=1000)


def normalize(content: Mapping[str, Any]) -> Inputs:
    """Return the inputs in a file's content, each in one canonical form. A missing key gets its default."""
    values = {key: content.get(f"prev_{key}", BringupConfig.model_fields[key].default) for key in KEYS}
    # The 2019 playbook wrote the registries without indentation, so they are keys of the file itself.
    unindented_registries = {key: value for key, value in content.items() if not key.startswith("prev_")}
    values["docker_registries"] = _mirror_urls(values["docker_registries"] or unindented_registries)
    for key in ("dns_servers", "docker_no_proxy", "apiserver_cert_sans"):
        items = values[key].split(",") if isinstance(values[key], str) else values[key] or ()
        values[key] = sorted(
            {_canonical_host(str(item).strip().lower()) for item in items if item not in UNSET}
        )
    values["system_mode"] = str(values["system_mode"]).lower()
    values = {key: None if value in (*UNSET, []) else value for key, value in values.items()}
    for key, value in values.items():
        if key.endswith(("_subnet", "_address")) and (value or key not in _DERIVABLE_KEYS):
            parse = parse_subnet if key.endswith("_subnet") else parse_address
            values[key] = validation.parse_argument(f"prev_{key}", parse, value)
    return values


def _mirror_urls(registries: Mapping[str, Any]) -> dict[str, str]:
    """Return the URL of each registry that has a mirror. Today's playbook writes a missing URL as "None"."""
    saved = {
        name: entry.get("url") if isinstance(entry, dict) else entry for name, entry in registries.items()
    }
    urls = with_default_url({name: url for name, url in saved.items() if url not in (*UNSET, "None")})
    return {name: _canonical_host(url) for name, url in urls.items() if url and url != name}


def _canonical_host(host: str) -> str:
    unbracketed = host.removeprefix("[").removesuffix("]")
    return parse_address(unbracketed) if is_address(unbracketed) else host


def load(host: Host) -> tuple[Inputs, int] | None:
    """Return the last run's inputs and start index, or None. Raises InputError if the file is damaged."""
    path = file_path(host)
    if not path.exists():
        return None
    content = safe_yaml.parse_mapping(file_io.read_text(path, str(path)), str(path))
    # Only the playbooks that start at index 1 save floating addresses.
    start_index = host.record.get("start_index", 1 if "prev_management_floating_address" in content else 2)
    try:
        return (normalize(content), start_index) if content else None
    except InputError as error:
        raise InputError(f"{path}, {error} Correct the file, or move it away.") from error
    except (TypeError, AttributeError) as error:
        raise InputError(f"{path} holds a value of the wrong type. Correct it, or move it away.") from error
