"""The ``rkeConfig`` of an RKE2 or K3s cluster, as it reads once Rancher's Go types have written it."""

from __future__ import annotations

import re

from .wire import ApiError, JsonObject

# These fields have no omitempty, so each is stored even if the client left it out.
ZERO_DRAIN_OPTIONS: JsonObject = {
    **dict.fromkeys(("enabled", "force", "ignoreErrors", "deleteEmptyDirData", "disableEviction"), False),
    **dict.fromkeys(("gracePeriod", "timeout", "skipWaitForDeleteTimeoutSeconds"), 0),
    **dict.fromkeys(("ignoreDaemonSets", "preDrainHooks", "postDrainHooks")),
}
# These have it, so a false, a 0 or an empty text is not stored.
_OMITTED_WHEN_EMPTY: dict[str, dict[str, type]] = {
    "upgradeStrategy": {"controlPlaneConcurrency": str, "workerConcurrency": str},
    "etcd": {"disableSnapshots": bool, "snapshotScheduleCron": str, "snapshotRetention": int, "s3": dict},
    "etcdSnapshotCreate": {"generation": int},
    "etcdSnapshotRestore": {"name": str, "generation": int, "restoreRKEConfig": str},
}
_DRAIN_SECTIONS = ("controlPlaneDrainOptions", "workerDrainOptions")
_DRAIN_OPTION_TYPES = {key: type(value) for key, value in ZERO_DRAIN_OPTIONS.items()} | {
    "ignoreDaemonSets": bool,
    "preDrainHooks": list,
    "postDrainHooks": list,
}


def _known_fields(path: str, values: JsonObject | None, types: dict[str, type]) -> JsonObject:
    """Return the fields of ``values`` that the schema has, or raise a 422 for one of another type."""
    fields = {key: value for key, value in (values or {}).items() if key in types and value is not None}
    for key, value in fields.items():
        if type(value) is not types[key]:
            raise ApiError(422, "Invalid", f"spec.rkeConfig.{path}.{key}: Invalid value: wrong type")
    return fields


def normalise_config(config: JsonObject) -> JsonObject:
    """Return an ``rkeConfig`` as Rancher stores it."""
    result: JsonObject = {"chartValues": None, "machineGlobalConfig": None, **config}
    for item in result.get("machineSelectorConfig") or ():
        item.setdefault("config", None)
    for section, types in _OMITTED_WHEN_EMPTY.items():
        if result.pop(section, None) is not None:
            fields = _known_fields(section, config[section], types)
            result[section] = {key: value for key, value in fields.items() if value}
    strategy = result.get("upgradeStrategy", {})
    for key, concurrency in strategy.items():
        if not re.fullmatch(r"\d+%?", concurrency):
            raise ApiError(422, "Invalid", f"spec.rkeConfig.upgradeStrategy.{key}: Invalid value")
    for key in _DRAIN_SECTIONS:
        options = (config.get("upgradeStrategy") or {}).get(key)
        if options is not None:
            strategy[key] = _known_fields(f"upgradeStrategy.{key}", options, _DRAIN_OPTION_TYPES)
    return result


def fill_drain_options(config: JsonObject) -> None:
    """
    Add the zero value of each drain option that an ``rkeConfig`` lacks.

    In Rancher that happens whenever a controller writes the cluster. Here, it does once that is built.
    """
    strategy = config.setdefault("upgradeStrategy", {})
    for key in _DRAIN_SECTIONS:
        strategy[key] = ZERO_DRAIN_OPTIONS | strategy.get(key, {})
