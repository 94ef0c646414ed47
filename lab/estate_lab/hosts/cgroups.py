"""The cgroups that a host is confined to: always new ones, which are removed afterwards."""

from __future__ import annotations

import os
import uuid
from pathlib import Path

from saltext_estate.core.errors import EstateError

_FOR_CONTAINERS = {"cpu", "cpuset", "memory", "pids"}


def _own() -> dict[str, Path]:
    """This process's cgroup in each mounted hierarchy, by its controllers. Version 2 has the key ''."""
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    found: dict[str, Path] = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, names, path = line.split(":", 2)
        for _, tree, kind, options, *_ in mounts:
            if kind == ("cgroup" if names else "cgroup2") and names.split(",")[0] in (
                "",
                *options.split(","),
            ):
                found.setdefault(names, Path(tree, path.lstrip("/")))
    if "" not in found:
        raise EstateError("Hosts in namespaces need a mounted cgroup2 tree.")
    return found


def _delegating(own: Path) -> Path:
    """In version 2, a cgroup that has processes cannot hand controllers to its children."""
    for folder in (own, *own.parents):
        control = folder / "cgroup.subtree_control"
        if control.exists() and set(control.read_text().split()) >= _FOR_CONTAINERS:
            return folder
    raise EstateError(f"No cgroup at or above {own} delegates {', '.join(sorted(_FOR_CONTAINERS))}.")


class Cgroups:
    def __init__(self, controllers: bool) -> None:
        """Only a host that runs containers needs ``controllers``."""
        parents, name = _own(), f"estate-lab-{uuid.uuid4().hex[:12]}"
        if not controllers:
            parents = {"": parents[""]}
        elif not any("memory" in names for names in parents):
            parents = {"": _delegating(parents[""])}
        self._folders = {names: parent / name for names, parent in parents.items()}

    def create(self) -> None:
        for names, folder in self._folders.items():
            folder.mkdir()
            if "cpuset" in names.split(","):
                for file in ("cpuset.cpus", "cpuset.mems"):
                    (folder / file).write_text((folder.parent / file).read_text())

    def join(self) -> list[str]:
        """Put before a command to run it in these cgroups."""
        script = 'echo $$ >"$0/cgroup.procs"; exec "$@"'
        return [word for folder in self._folders.values() for word in ("sh", "-ec", script, str(folder))]

    def version_1(self) -> list[str]:
        """The mount option of each version 1 hierarchy."""
        return [names for names in self._folders if names]

    def remove(self) -> None:
        for top in self._folders.values():
            for folder, _, _ in os.walk(top, topdown=False):
                Path(folder).rmdir()
