"""Runs one throwaway host: an overlay on the image, in its own namespaces, with systemd as process 1."""

from __future__ import annotations

import logging
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import saltext_estate
from saltext_estate.core.errors import EstateError, TransientError
from saltext_estate.core.host import commands
from saltext_estate.core.waiting import Deadline, retry_until

from .cgroups import Cgroups
from .relay import Relay

log = logging.getLogger(__name__)

# Mounts the host's file systems and starts systemd. Its arguments are the overlay's lower layers, the host's
# folder, its name, the cgroup version 1 hierarchies, the setup commands, and the paths to share read-only.
_BOOT_SCRIPT = r"""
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
_NAMESPACE_FLAGS = ("--mount", "--pid", "--net", "--uts", "--ipc", "--cgroup")


def _python_paths() -> list[Path]:
    """Return the folders of this machine that a host needs to run the same Salt and the same pack."""
    library_dir = Path(saltext_estate.__file__).resolve().parent
    pack_dir = library_dir.parent.parent if library_dir.parent.name == "_utils" else library_dir
    # /usr is not shared, since the image has the system Python of the same OS release.
    return [
        *(Path(prefix) for prefix in dict.fromkeys((sys.base_prefix, sys.prefix)) if prefix != "/usr"),
        pack_dir,
    ]


class Host:
    """A host that boots when the ``with`` block is entered, and is killed and deleted when it ends."""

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
        Describe a host whose files go in the folder ``home``, without booting it.

        ``shared`` are paths of this machine that the host sees read-only. ``layers`` are overlaid on the
        image. ``controllers`` gives the host the cgroup controllers that containers need.
        The shell commands in ``setup`` run before systemd, in the folder that is about to become the root.
        """
        self.name = name
        self._home = home
        self._shared_paths = [*_python_paths(), *shared]
        self._lower_dirs = ":".join(map(str, (*layers, image)))
        self._setup_script = setup
        self._cgroups = Cgroups(controllers)
        self._relays: list[Relay] = []

    def __enter__(self) -> Host:
        for folder in ("upper", "work", "root"):
            (self._home / folder).mkdir(parents=True)
        self._cgroups.create()
        # The host dies with the thread that started it, even if that is killed.
        argv = self._cgroups.join_argv()
        argv += ["setpriv", "--pdeathsig", "KILL", "unshare", *_NAMESPACE_FLAGS, "--fork", "--kill-child"]
        argv += ["sh", "-ec", _BOOT_SCRIPT, "boot", self._lower_dirs, str(self._home), self.name]
        argv += [
            " ".join(self._cgroups.version_1_hierarchies()),
            self._setup_script,
            *map(str, self._shared_paths),
        ]
        with (self._home / "boot.log").open("wb") as log_file:
            self._launcher = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                start_new_session=True,
                umask=0o022,
            )
        log.debug("Booting the host %s in %s", self.name, self._home)
        try:
            retry_until(Deadline(60), self._require_booted, also_on=(OSError, ValueError), longest_pause=0.2)
        except BaseException as error:
            boot_log = (self._home / "boot.log").read_text()
            self.__exit__()
            if isinstance(error, Exception):
                raise EstateError(f"{self.name} did not boot: {error}\n{boot_log}") from error
            raise
        return self

    def _require_booted(self) -> None:
        """
        Set ``pid`` to the host's first process, and raise TransientError until systemd has finished booting.

        Until that process exists, reading its id raises OSError or ValueError.
        """
        if self._launcher.poll() is not None:
            raise EstateError(f"its first process ended with status {self._launcher.returncode}.")
        self.pid = int(Path(f"/proc/{self._launcher.pid}/task/{self._launcher.pid}/children").read_text())
        # Until the process has become systemd, its root may still be the root of this machine.
        if Path(f"/proc/{self.pid}/comm").read_text() != "systemd\n":
            raise TransientError("systemd has not started.")
        state = self.run("systemctl", "is-system-running", check=False).stdout.strip()
        if state not in ("running", "degraded"):
            raise TransientError(f"systemd is {state}.")

    def __exit__(self, *exc_info: object) -> None:
        """Kill the host's first process, which ends all the others. It needs no clean shutdown."""
        log.debug("Killing and deleting the host %s", self.name)
        for relay in self._relays:
            relay.close()
        with suppress(ProcessLookupError):
            os.killpg(self._launcher.pid, signal.SIGKILL)
        self._launcher.wait(30)
        retry_until(Deadline(60), self._cgroups.remove, also_on=(OSError,), longest_pause=0.2)
        shutil.rmtree(self._home)

    def nsenter_argv(self) -> list[str]:
        """Return the arguments to put before a command so that it runs on the host."""
        return ["nsenter", f"--target={self.pid}", *_NAMESPACE_FLAGS, "--root", "--wd", "--"]

    def run(self, *argv: str | Path, check: bool = True, timeout: float = 120) -> commands.CommandResult:
        """Run a command on the host as root, in a clean environment. With ``check``, a failure raises."""
        env_argv = ["env", "-i", "PATH=/usr/local/bin:/usr/sbin:/usr/bin", "HOME=/root", "LC_ALL=C.UTF-8"]
        return commands.run([*self.nsenter_argv(), *env_argv, *argv], timeout, check=check)

    def path(self, name: str | Path) -> Path:
        """
        Return the path at which this machine sees a file of the host.

        Never use it on an absolute symlink, which would resolve to a file of this machine.
        """
        return Path(f"/proc/{self.pid}/root", str(name).lstrip("/"))

    def write(self, name: str | Path, text: str, mode: int = 0o644) -> None:
        """Write a file on the host, creating its parent folders."""
        self.path(name).parent.mkdir(parents=True, exist_ok=True)
        self.path(name).write_text(text)
        self.path(name).chmod(mode)

    def relay(self, *ports: int) -> None:
        """Make these loopback ports of this machine available on the host's loopback."""
        self._relays += [Relay(self.pid, port) for port in ports]
