"""Creates the cgroups that confine a host. They are always new ones, and are removed afterwards."""

from __future__ import annotations

import logging
import os
import uuid
from pathlib import Path

from saltext_estate.core.errors import EstateError

log = logging.getLogger(__name__)

_CONTAINER_CONTROLLERS = {"cpu", "cpuset", "memory", "pids"}
# A hierarchy is named by its controllers, joined by commas, as in /proc/self/cgroup. Version 2 lists none.
_VERSION_2 = ""


def _current_cgroups() -> dict[str, Path]:
    """Return the folder of this process's cgroup in each mounted hierarchy."""
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    folders: dict[str, Path] = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, hierarchy, path = line.split(":", 2)
        for _, mount_point, fs_type, options, *_ in mounts:
            if hierarchy == _VERSION_2:
                is_match = fs_type == "cgroup2"
            else:
                is_match = fs_type == "cgroup" and hierarchy.split(",")[0] in options.split(",")
            if is_match:
                folders.setdefault(hierarchy, Path(mount_point, path.lstrip("/")))
    if _VERSION_2 not in folders:
        raise EstateError("Hosts in namespaces need a mounted cgroup2 tree.")
    return folders


def _find_delegating_cgroup(start: Path) -> Path:
    """
    Return the nearest cgroup at or above ``start`` that gives its children the container controllers.

    In version 2, a cgroup that has processes cannot do that.
    """
    for folder in (start, *start.parents):
        control_file = folder / "cgroup.subtree_control"
        if control_file.exists() and set(control_file.read_text().split()) >= _CONTAINER_CONTROLLERS:
            return folder
    raise EstateError(f"No cgroup at or above {start} delegates {', '.join(sorted(_CONTAINER_CONTROLLERS))}.")


class Cgroups:
    """The cgroups of one host: one in each hierarchy that it needs."""

    def __init__(self, controllers: bool) -> None:
        """Choose where the cgroups go. Only a host that runs containers needs ``controllers``."""
        parents = _current_cgroups()
        name = f"estate-lab-{uuid.uuid4().hex[:12]}"
        if not controllers:
            parents = {_VERSION_2: parents[_VERSION_2]}
        elif not any("memory" in hierarchy for hierarchy in parents):
            parents = {_VERSION_2: _find_delegating_cgroup(parents[_VERSION_2])}
        self._folders = {hierarchy: parent / name for hierarchy, parent in parents.items()}

    def create(self) -> None:
        """Create the cgroups. A version 1 cpuset starts empty, so it gets its parent's CPUs and memory."""
        for hierarchy, folder in self._folders.items():
            log.debug("Creating the cgroup %s", folder)
            folder.mkdir()
            if "cpuset" in hierarchy.split(","):
                for file_name in ("cpuset.cpus", "cpuset.mems"):
                    (folder / file_name).write_text((folder.parent / file_name).read_text())

    def join_argv(self) -> list[str]:
        """Return the arguments to put before a command so that it runs in these cgroups."""
        script = 'echo $$ >"$0/cgroup.procs"; exec "$@"'
        return [word for folder in self._folders.values() for word in ("sh", "-ec", script, str(folder))]

    def version_1_hierarchies(self) -> list[str]:
        """Return the name of each version 1 hierarchy, which is also the option that mounts it."""
        return [hierarchy for hierarchy in self._folders if hierarchy != _VERSION_2]

    def remove(self) -> None:
        """Remove the cgroups and all below them. Raises OSError while one still has a process."""
        for top_folder in self._folders.values():
            for folder, _, _ in os.walk(top_folder, topdown=False):
                Path(folder).rmdir()
