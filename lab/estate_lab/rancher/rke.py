"""An RKE1 cluster's configuration: its defaults, and how the server merges and normalises an update."""

from __future__ import annotations

import copy

from .wire import ApiError, JsonObject

RKE_CONFIG = "rancherKubernetesEngineConfig"  # the field of a /v3 cluster that holds it
VERSIONS = ("v1.22.7-rancher1-2", "v1.30.13-rancher1-1", "v1.31.9-rancher1-1", "v1.32.5-rancher1-1")
STRING_MAP_FIELDS = ("extraArgs", "options", "nodeSelector", "labels", "annotations")
DEFAULT_CONFIG: JsonObject = {
    "type": "/v3/schemas/rancherKubernetesEngineConfig",
    "addonJobTimeout": 45,
    "ignoreDockerVersion": True,
    "enableCriDockerd": False,
    "sshAgentAuth": False,
    "authentication": {"strategy": "x509"},
    "network": {"plugin": "canal", "mtu": 0},
    "ingress": {"provider": "nginx", "defaultBackend": True},
    "monitoring": {"provider": "metrics-server", "replicas": 1},
    "services": {
        "kubeApi": {"serviceNodePortRange": "30000-32767", "alwaysPullImages": False},
        "kubelet": {"failSwapOn": False, "generateServingCertificate": False},
        "etcd": {
            "creation": "12h",
            "retention": "72h",
            "snapshot": False,
            "extraArgs": {"election-timeout": "5000", "heartbeat-interval": "500"},
            "backupConfig": {"enabled": True, "intervalHours": 12, "retention": 6, "timeout": 300},
        },
    },
    "upgradeStrategy": {"drain": False, "maxUnavailableControlplane": "1", "maxUnavailableWorker": "10%"},
}
KNOWN_FIELDS = {
    *DEFAULT_CONFIG,
    *("kubernetesVersion", "addons", "addonsInclude", "authorization", "bastionHost", "cloudProvider"),
    *("clusterName", "dns", "nodes", "prefixPath", "privateRegistries", "restore", "rotateEncryptionKey"),
}


def merge_update(current: JsonObject, update: JsonObject) -> JsonObject:
    """
    Return a copy of ``current`` with ``update`` merged in.

    Objects merge, lists and maps of strings are replaced, null removes a field, and text is trimmed.
    """
    result = copy.deepcopy(current)
    for key, value in update.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict) and key in STRING_MAP_FIELDS:
            result[key] = {
                name: str(item).lower() if isinstance(item, bool) else str(item)
                for name, item in value.items()
            }
        elif isinstance(value, dict):
            result[key] = merge_update(result.get(key) or {}, value)
        else:
            result[key] = value.strip() if isinstance(value, str) else copy.deepcopy(value)
    return result


def normalise_config(config: JsonObject, default_version: str) -> JsonObject:
    """Return a configuration as Rancher stores it: with defaults, and silently without unknown fields."""
    config = {
        key: value for key, value in merge_update(DEFAULT_CONFIG, config).items() if key in KNOWN_FIELDS
    }
    version = config.get("kubernetesVersion") or default_version
    if "-rancher" not in version:
        series = "v" + ".".join(version.split(".")[:2]) + "."
        version = next((release for release in VERSIONS if release.startswith(series)), version)
    if version not in VERSIONS:
        raise ApiError(
            500, "ServerError", f"Requested kubernetesVersion {version} is not supported currently"
        )
    config["kubernetesVersion"] = version
    for registry in config.get("privateRegistries") or ():
        registry.pop("password", None)  # it moves into a Kubernetes secret
        registry.setdefault("isDefault", False)
        registry["type"] = "/v3/schemas/privateRegistry"
    config["enableCriDockerd"] |= int(version.split(".")[1]) >= 24
    return config
