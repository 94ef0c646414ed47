"""Builds the root file system that every host starts from, once, from this machine's apt mirror."""

from __future__ import annotations

import hashlib
import os
import platform
import shutil
from pathlib import Path

import filelock

from estate_lab import PrintLine
from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import commands

_PACKAGES = (
    "acl ca-certificates dbus iproute2 iptables kmod openssh-server procps python3 python3-yaml systemd "
    "systemd-sysv"
)
# These units would affect the machine outside the host, or are useless inside one.
_MASKED_UNITS = (
    "apt-daily-upgrade.timer apt-daily.timer console-getty.service dpkg-db-backup.timer e2scrub_all.timer "
    "e2scrub_reap.service fstrim.timer getty.target proc-sys-fs-binfmt_misc.automount ssh.service ssh.socket "
    "sys-fs-fuse-connections.mount sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount "
    "dev-hugepages.mount systemd-binfmt.service systemd-journald-audit.socket systemd-modules-load.service "
    "systemd-pstore.service systemd-remount-fs.service systemd-sysctl.service modprobe@.service"
)
# The programs that this machine must have, and the Debian package of each.
_REQUIRED_PROGRAMS = {
    "mmdebstrap": "mmdebstrap",
    "ip": "iproute2",
    "nsenter": "util-linux",
    "setpriv": "util-linux",
}


def cache_dir() -> Path:
    """Return the folder that keeps the lab's images and downloaded programs between runs."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "estate-lab-downloads")


def unavailable_reason() -> str:
    """Return why hosts cannot run on this machine, or "" if they can."""
    if os.geteuid():
        return "Hosts in namespaces need root."
    missing = sorted(
        {package for program, package in _REQUIRED_PROGRAMS.items() if not commands.find_program(program)}
    )
    return f"Hosts in namespaces need Debian or Ubuntu, with {' and '.join(missing)}." if missing else ""


def find_mirror(suite: str) -> str:
    """Return the URL from which this machine's apt gets the main component of ``suite``."""
    argv = ["apt-get", "indextargets", "--no-release-info", "--format=$(RELEASE) $(COMPONENT) $(REPO_URI)"]
    for line in commands.run(argv).stdout.splitlines():
        if line.startswith(f"{suite} main "):
            return line.split()[2]
    raise EstateError(f"apt has no source for {suite} main.")


def ensure_built(print_line: PrintLine) -> Path:
    """Return the image's folder, building it on first use. Raises EstateError if hosts cannot run."""
    reason = unavailable_reason()
    if reason:
        raise EstateError(reason)
    suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
    image = cache_dir() / f"{suite}-{hashlib.sha256((_PACKAGES + _MASKED_UNITS).encode()).hexdigest()[:8]}"
    cache_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
    with filelock.FileLock(image.with_suffix(".lock"), timeout=1800):
        if not image.is_dir():
            print_line(
                f"Building the hosts' root file system in {image}, which takes a minute the first time ..."
            )
            build_dir = image.with_suffix(".draft")
            shutil.rmtree(build_dir, ignore_errors=True)
            build_argv = [
                "mmdebstrap",
                "--variant=apt",
                f"--include={_PACKAGES}",
                suite,
                str(build_dir),
                find_mirror(suite),
            ]
            # In its own mount namespace, a build that is killed leaves nothing mounted.
            commands.run(["unshare", "--mount", *build_argv], 1500)
            _isolate_from_machine(build_dir / "etc")
            build_dir.rename(image)
    return image


def _isolate_from_machine(etc: Path) -> None:
    """Empty the files that the image took from this machine, and mask the units that must not run."""
    for name in ("machine-id", "resolv.conf", "apt/sources.list"):
        (etc / name).unlink(missing_ok=True)
        (etc / name).touch()
    for link in (
        *(etc / "systemd/system" / unit for unit in _MASKED_UNITS.split()),
        etc / "tmpfiles.d/tmp.conf",
    ):
        link.unlink(missing_ok=True)
        link.symlink_to("/dev/null")
