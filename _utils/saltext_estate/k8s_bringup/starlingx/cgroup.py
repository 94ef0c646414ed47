"""Create the cgroup that all pods run under. The kubelet refuses to start without it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.plan.file_changes import read_or_empty
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.k8s_bringup.host.context import Host

_KIND = "cgroup"
_CGROUP_NAME = "k8s-infra"
_MOUNTS = Path("/proc/self/mounts")
_ROOT = Path("/sys/fs/cgroup")
_POD_CONTROLLERS = ("cpu", "cpuset", "hugetlb", "memory", "pids")


def _iter_hierarchies() -> Iterator[tuple[Path, str]]:
    """Yield each cgroup mount and its type, except the copies that containers and CNIs mount elsewhere."""
    mounts = {Path(line.split()[1]): line.split()[2] for line in read_or_empty(_MOUNTS).splitlines()}
    for mount_point, filesystem in mounts.items():
        if filesystem in ("cgroup", "cgroup2") and _ROOT in (mount_point, mount_point.parent):
            yield mount_point, filesystem


def _inherit_cpuset(folder: Path, recorder: Recorder) -> None:
    """Copy the parent's CPUs and memory nodes. In cgroup v1 a new cpuset is empty, and takes no process."""
    for file in (folder / "cpuset.cpus", folder / "cpuset.mems"):
        inherited = read_or_empty(folder.parent / file.name).strip()
        if inherited and not read_or_empty(file).strip():
            attributes = {"": describe_change(None, inherited)}
            recorder.update(_KIND, str(file), attributes, partial(file.write_text, inherited))


def _enable_controllers(folder: Path, recorder: Recorder) -> None:
    """Pass the controllers on. In cgroup v2, systemd withdraws any that no child of the root passes on."""
    available = read_or_empty(folder.parent / "cgroup.controllers").split()
    needed = [controller for controller in available if controller in _POD_CONTROLLERS]
    for file in (folder.parent / "cgroup.subtree_control", folder / "cgroup.subtree_control"):
        enabled = read_or_empty(file).split()
        missing = [controller for controller in needed if controller not in enabled]
        if missing:
            enable = partial(file.write_text, " ".join(f"+{controller}" for controller in missing))
            attributes = {"": describe_change(" ".join(enabled) or None, " ".join(enabled + missing))}
            recorder.update(_KIND, str(file), attributes, enable, desired={"controllers": needed})


def converge(host: Host, recorder: Recorder) -> None:
    """Create the cgroup in each hierarchy, ready to take pods."""
    for mount_point, filesystem in _iter_hierarchies():
        folder = mount_point / _CGROUP_NAME
        if not folder.is_dir():
            recorder.create(
                _KIND, str(folder), {"": describe_change(None, "made")}, partial(folder.mkdir, 0o755)
            )
        if filesystem == "cgroup2":
            _enable_controllers(folder, recorder)
        else:
            _inherit_cpuset(folder, recorder)
