"""One host: an overlay on the image, with systemd as the first process of namespaces of its own."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import saltext_estate
from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import commands
from saltext_estate.core.waiting import Deadline, retry

from .cgroups import Cgroups
from .relay import Relay

# Arguments: the layers, the host's folder, its name, the cgroup version 1 hierarchies, further commands,
# then the paths to share read-only.
_BOOT = r"""
image=$1 home=$2 name=$3 hierarchies=$4 setup=$5
shift 5
root=$home/root
mount -t overlay overlay -o "lowerdir=$image,upperdir=$home/upper,workdir=$home/work" "$root"
cd "$root"
mount -t proc proc proc
for path in proc/sys proc/sysrq-trigger; do
    if [ -e $path ]; then mount -o bind,ro $path $path; fi
done
mount -t sysfs -o ro sysfs sys
if [ -n "$hierarchies" ]; then
    mount -t tmpfs -o mode=755 tmpfs sys/fs/cgroup
    for names in $hierarchies; do
        mkdir "sys/fs/cgroup/${names#name=}"
        mount -t cgroup -o "$names" cgroup "sys/fs/cgroup/${names#name=}"
    done
    mkdir sys/fs/cgroup/unified
    mount -t cgroup2 cgroup2 sys/fs/cgroup/unified
else
    mount -t cgroup2 cgroup2 sys/fs/cgroup
fi
mount -t tmpfs -o mode=755 tmpfs run
mount -t tmpfs -o mode=755 tmpfs dev
for device in null zero full random urandom tty; do
    touch dev/$device
    mount --bind /dev/$device dev/$device
done
mkdir -m 1777 dev/shm
mkdir -p dev/pts .old
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
for path; do
    if [ -d "$path" ]; then mkdir -p "./$path"; else mkdir -p "./${path%/*}" && touch "./$path"; fi
    mount -o bind,ro "$path" "./$path"
done
echo "$name" >etc/hostname
printf '127.0.0.1\tlocalhost\n127.0.1.1\t%s\n::1\tlocalhost\n' "$name" >etc/hosts
eval "$setup"
pivot_root . .old
umount -l /.old
exec setpriv --bounding-set -sys_module,-sys_time,-sys_rawio,-syslog \
    env -i container=estate-lab /lib/systemd/systemd --unit=multi-user.target
"""
_NAMESPACES = ("--mount", "--pid", "--net", "--uts", "--ipc", "--cgroup")


def _python() -> list[Path]:
    """What a host needs of this machine to run the same Salt and the same pack."""
    library = Path(saltext_estate.__file__).resolve().parent
    pack = library.parent.parent if library.parent.name == "_utils" else library
    # The image has the system's Python of the same release.
    return [
        *(Path(prefix) for prefix in dict.fromkeys((sys.base_prefix, sys.prefix)) if prefix != "/usr"),
        pack,
    ]


class Host:
    def __init__(
        self,
        name: str,
        image: Path,
        home: Path,
        shared: Sequence[Path] = (),
        *,
        layers: Sequence[Path] = (),
        setup: str = "",
        controllers: bool = False,
    ) -> None:
        """
        ``layers`` lie over the image, and ``controllers`` gives the host the cgroups that containers need.
        The shell commands in ``setup`` run before systemd, in the folder that is about to become the root.
        """
        self.name, self._home, self._shared = name, home, [*_python(), *shared]
        self._lower, self._setup = ":".join(map(str, (*layers, image))), setup
        self._cgroups = Cgroups(controllers)
        self._relays: list[Relay] = []

    def __enter__(self) -> Host:
        for folder in ("upper", "work", "root"):
            (self._home / folder).mkdir(parents=True)
        self._cgroups.create()
        # The host dies with the thread that started it, even if that is killed.
        argv = self._cgroups.join()
        argv += ["setpriv", "--pdeathsig", "KILL", "unshare", *_NAMESPACES, "--fork", "--kill-child"]
        argv += ["sh", "-ec", _BOOT, "boot", self._lower, str(self._home), self.name]
        argv += [" ".join(self._cgroups.version_1()), self._setup, *map(str, self._shared)]
        with (self._home / "boot.log").open("wb") as log:
            self._launcher = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True, umask=0o022
            )
        try:
            retry(self._booted, (OSError, ValueError), Deadline(60), longest_pause=0.2)
        except BaseException as err:
            said = (self._home / "boot.log").read_text()
            self.__exit__()
            if isinstance(err, Exception):
                raise EstateError(f"{self.name} did not boot: {err}\n{said}") from None
            raise
        return self

    def _booted(self) -> None:
        if self._launcher.poll() is not None:
            raise EstateError(f"its first process ended with status {self._launcher.returncode}.")
        self.pid = int(Path(f"/proc/{self._launcher.pid}/task/{self._launcher.pid}/children").read_text())
        # Before this, the process still has the root of this machine.
        if Path(f"/proc/{self.pid}/comm").read_text() != "systemd\n":
            raise ValueError("systemd has not started.")
        state = self.run("systemctl", "is-system-running", check=False).stdout.strip()
        if state not in ("running", "degraded"):
            raise ValueError(f"systemd is {state}.")

    def __exit__(self, *exc: object) -> None:
        """Nothing of a throwaway host needs saving, and the end of its first process ends all others."""
        for relay in self._relays:
            relay.close()
        with suppress(ProcessLookupError):
            os.killpg(self._launcher.pid, signal.SIGKILL)
        self._launcher.wait(30)
        retry(self._cgroups.remove, OSError, Deadline(60), longest_pause=0.2)
        shutil.rmtree(self._home)

    def nsenter_argv(self) -> list[str]:
        """Put before a command to run it on the host."""
        return ["nsenter", f"--target={self.pid}", *_NAMESPACES, "--root", "--wd", "--"]

    def run(self, *argv: str | Path, check: bool = True, timeout: float = 120) -> commands.CommandResult:
        environment = ["env", "-i", "PATH=/usr/local/bin:/usr/sbin:/usr/bin", "HOME=/root", "LC_ALL=C.UTF-8"]
        return commands.run([*self.nsenter_argv(), *environment, *argv], timeout, check=check)

    def path(self, name: str | Path) -> Path:
        """A file of the host. Never use it on an absolute link, which would lead to this machine's file."""
        return Path(f"/proc/{self.pid}/root", str(name).lstrip("/"))

    def write(self, name: str | Path, text: str, mode: int = 0o644) -> None:
        self.path(name).parent.mkdir(parents=True, exist_ok=True)
        self.path(name).write_text(text)
        self.path(name).chmod(mode)

    def relay(self, *ports: int) -> None:
        self._relays += [Relay(self.pid, port) for port in ports]
