"""Create the cgroup that all pods run under. The kubelet refuses to start without it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from saltext_estate.core.plan.edits import Edits, text_of
from saltext_estate.k8s_bringup.host.context import Host

_CGROUP_NAME = "k8s-infra"
_MOUNTS = Path("/proc/self/mounts")
_ROOT = Path("/sys/fs/cgroup")
_POD_CONTROLLERS = ("cpu", "cpuset", "hugetlb", "memory", "pids")


def _iter_hierarchies() -> Iterator[tuple[Path, str]]:
    """Yield each cgroup mount and its type, except the copies that containers and CNIs mount elsewhere."""
    mounts = {Path(line.split()[1]): line.split()[2] for line in text_of(_MOUNTS).splitlines()}
    for mount_point, filesystem in mounts.items():
        if filesystem in ("cgroup", "cgroup2") and _ROOT in (mount_point, mount_point.parent):
            yield mount_point, filesystem


def _inherit_cpuset(folder: Path, edits: Edits) -> None:
    """Copy the parent's CPUs and memory nodes. In cgroup v1 a new cpuset is empty, and takes no process."""
    for file in (folder / "cpuset.cpus", folder / "cpuset.mems"):
        inherited = text_of(folder.parent / file.name).strip()
        if inherited and not text_of(file).strip():
            edits.do(str(file), None, inherited, partial(file.write_text, inherited))


def _enable_controllers(folder: Path, edits: Edits) -> None:
    """Pass the controllers on. In cgroup v2, systemd withdraws any that no child of the root passes on."""
    available = text_of(folder.parent / "cgroup.controllers").split()
    needed = [controller for controller in available if controller in _POD_CONTROLLERS]
    for file in (folder.parent / "cgroup.subtree_control", folder / "cgroup.subtree_control"):
        enabled = text_of(file).split()
        missing = [controller for controller in needed if controller not in enabled]
        if missing:
            enable = partial(file.write_text, " ".join(f"+{controller}" for controller in missing))
            edits.do(str(file), " ".join(enabled) or None, " ".join(enabled + missing), enable)


def converge(host: Host, edits: Edits) -> None:
    """Create the cgroup in each hierarchy, ready to take pods."""
    for mount_point, filesystem in _iter_hierarchies():
        folder = mount_point / _CGROUP_NAME
        if not folder.is_dir():
            edits.do(str(folder), None, "made", partial(folder.mkdir, 0o755))
        if filesystem == "cgroup2":
            _enable_controllers(folder, edits)
        else:
            _inherit_cpuset(folder, edits)
