"""The cgroup that all pods live under. The kubelet refuses to start without it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from saltext_estate.core.plan.edits import Edits, text_of
from saltext_estate.k8s_bringup.host.context import Host

NAME = "k8s-infra"

_MOUNTS = Path("/proc/self/mounts")
_ROOT = Path("/sys/fs/cgroup")
_FOR_PODS = ("cpu", "cpuset", "hugetlb", "memory", "pids")


def _hierarchies() -> Iterator[tuple[Path, str]]:
    """Containers and CNIs mount some of them again, elsewhere."""
    mounts = {Path(line.split()[1]): line.split()[2] for line in text_of(_MOUNTS).splitlines()}
    for top, kind in mounts.items():
        if kind in ("cgroup", "cgroup2") and _ROOT in (top, top.parent):
            yield top, kind


def _fill_cpuset(folder: Path, edits: Edits) -> None:
    """In version 1 a new cpuset is empty, and takes no process."""
    for file in (folder / "cpuset.cpus", folder / "cpuset.mems"):
        if (inherited := text_of(folder.parent / file.name).strip()) and not text_of(file).strip():
            edits.do(str(file), None, inherited, partial(file.write_text, inherited))


def _delegate(folder: Path, edits: Edits) -> None:
    """In version 2, systemd takes a controller away from the root's children unless one passes it on."""
    known = [one for one in text_of(folder.parent / "cgroup.controllers").split() if one in _FOR_PODS]
    for file in (folder.parent / "cgroup.subtree_control", folder / "cgroup.subtree_control"):
        before = text_of(file).split()
        if missing := [one for one in known if one not in before]:
            enable = partial(file.write_text, " ".join(f"+{one}" for one in missing))
            edits.do(str(file), " ".join(before) or None, " ".join(before + missing), enable)


def converge(host: Host, edits: Edits) -> None:
    for top, kind in _hierarchies():
        if not (folder := top / NAME).is_dir():
            edits.do(str(folder), None, "made", partial(folder.mkdir, 0o755))
        if kind == "cgroup2":
            _delegate(folder, edits)
        else:
            _fill_cpuset(folder, edits)
