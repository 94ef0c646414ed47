"""The root file system that every host starts from, built once from this machine's own apt mirror."""

from __future__ import annotations

import hashlib
import os
import platform
import shutil
from collections.abc import Callable
from pathlib import Path

import filelock

from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import commands

_PACKAGES = (
    "acl ca-certificates dbus iproute2 iptables kmod openssh-server procps python3 python3-yaml systemd "
    "systemd-sysv"
)
# These would reach beyond the host, or have nothing to do in one.
_MASKED = (
    "apt-daily-upgrade.timer apt-daily.timer console-getty.service dpkg-db-backup.timer e2scrub_all.timer "
    "e2scrub_reap.service fstrim.timer getty.target proc-sys-fs-binfmt_misc.automount ssh.service ssh.socket "
    "sys-fs-fuse-connections.mount sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount "
    "dev-hugepages.mount systemd-binfmt.service systemd-journald-audit.socket systemd-modules-load.service "
    "systemd-pstore.service systemd-remount-fs.service systemd-sysctl.service modprobe@.service"
)
_NEEDED = {"mmdebstrap": "mmdebstrap", "ip": "iproute2", "nsenter": "util-linux", "setpriv": "util-linux"}


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "estate-lab-downloads")


def unavailable_reason() -> str:
    """What keeps hosts from running on this machine."""
    if os.geteuid():
        return "Hosts in namespaces need root."
    missing = sorted({package for program, package in _NEEDED.items() if not commands.find_program(program)})
    return f"Hosts in namespaces need Debian or Ubuntu, with {' and '.join(missing)}." if missing else ""


def _mirror(suite: str) -> str:
    form = "--format=$(RELEASE) $(COMPONENT) $(REPO_URI)"
    for line in commands.run(["apt-get", "indextargets", "--no-release-info", form]).stdout.splitlines():
        if line.startswith(f"{suite} main "):
            return line.split()[2]
    raise EstateError(f"apt has no source for {suite} main.")


def ensure_built(say: Callable[[str], None]) -> Path:
    if reason := unavailable_reason():
        raise EstateError(reason)
    suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
    image = cache_dir() / f"{suite}-{hashlib.sha256((_PACKAGES + _MASKED).encode()).hexdigest()[:8]}"
    cache_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
    with filelock.FileLock(image.with_suffix(".lock"), timeout=1800):
        if not image.is_dir():
            say(f"Building the hosts' root file system in {image}, which takes a minute the first time ...")
            draft = image.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            build = [
                "mmdebstrap",
                "--variant=apt",
                f"--include={_PACKAGES}",
                suite,
                str(draft),
                _mirror(suite),
            ]
            commands.run(["unshare", "--mount", *build], 1500)  # so that a kill leaves nothing mounted
            _isolate(draft / "etc")
            draft.rename(image)
    return image


def _isolate(etc: Path) -> None:
    for name in ("machine-id", "resolv.conf", "apt/sources.list"):
        (etc / name).unlink(missing_ok=True)
        (etc / name).touch()
    for link in (*(etc / "systemd/system" / unit for unit in _MASKED.split()), etc / "tmpfiles.d/tmp.conf"):
        link.unlink(missing_ok=True)
        link.symlink_to("/dev/null")
