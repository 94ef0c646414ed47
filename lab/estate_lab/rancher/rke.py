"""An RKE1 cluster's configuration: its defaults, what the server rewrites, and how an update is merged."""

from __future__ import annotations

import copy

from .wire import Object, Refusal

VERSIONS = ("v1.22.7-rancher1-2", "v1.30.13-rancher1-1", "v1.31.9-rancher1-1", "v1.32.5-rancher1-1")
STRING_MAPS = ("extraArgs", "options", "nodeSelector", "labels", "annotations")
DEFAULTS: Object = {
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
FIELDS = {
    *DEFAULTS,
    *("kubernetesVersion", "addons", "addonsInclude", "authorization", "bastionHost", "cloudProvider"),
    *("clusterName", "dns", "nodes", "prefixPath", "privateRegistries", "restore", "rotateEncryptionKey"),
}


def merged(current: Object, update: Object) -> Object:
    """Objects merge. Lists and maps of strings are replaced, and text is trimmed."""
    result = copy.deepcopy(current)
    for key, value in update.items():
        if isinstance(value, dict) and key in STRING_MAPS:
            result[key] = {k: str(v).lower() if isinstance(v, bool) else str(v) for k, v in value.items()}
        elif isinstance(value, dict):
            result[key] = merged(result.get(key) or {}, value)
        else:
            result[key] = value.strip() if isinstance(value, str) else copy.deepcopy(value)
    return result


def rewritten(config: Object, default_version: str) -> Object:
    """Fields that the schema does not know are dropped without a word."""
    config = {key: value for key, value in merged(DEFAULTS, config).items() if key in FIELDS}
    version = config.get("kubernetesVersion") or default_version
    if "-rancher" not in version:
        series = "v" + ".".join(version.split(".")[:2]) + "."
        version = next((one for one in VERSIONS if one.startswith(series)), version)
    if version not in VERSIONS:
        raise Refusal(500, "ServerError", f"Requested kubernetesVersion {version} is not supported currently")
    config["kubernetesVersion"] = version
    for registry in config.get("privateRegistries") or ():
        registry.pop("password", None)  # it moves into a Kubernetes secret
        registry.setdefault("isDefault", False)
        registry["type"] = "/v3/schemas/privateRegistry"
    config["enableCriDockerd"] |= int(version.split(".")[1]) >= 24
    return config
