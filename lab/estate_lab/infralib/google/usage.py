"""Service Usage: which APIs are enabled."""

from __future__ import annotations

from .common import Operations, Resource, page
from .discovery import Call, Failure, Violation

_AT_FIRST = ("serviceusage", "storage", "logging", "secretmanager", "container")


class ServiceDisabled(Failure):
    def __init__(self, service: str) -> None:
        super().__init__(403, "PERMISSION_DENIED", f"{service}.googleapis.com is disabled in the project.")


class ServiceUsage:
    def __init__(self, operations: Operations) -> None:
        self.enabled, self._operations = set(_AT_FIRST), operations
        self.operations_get = operations.get

    def services_list(self, call: Call) -> Resource:
        if call.parameters.get("filter") != "state:ENABLED":
            raise Violation("The lab lists only the enabled services.")
        found = (
            {"name": f"projects/1234/services/{name}.googleapis.com", "state": "ENABLED"}
            for name in sorted(self.enabled)
        )
        return page(call, "services", found, 8)

    def services_batchenable(self, call: Call) -> Resource:
        if not 0 < len(names := call.body.get("serviceIds", ())) <= 20:
            raise Violation("A batch has 1 to 20 services.")
        self.enabled.update(name.removesuffix(".googleapis.com") for name in names)
        return self._operations.begin()
