"""The VMs and tasks of the cluster. A task ends at the first request after its time is up."""

from __future__ import annotations

import hashlib
import itertools
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from . import options
from .options import Fault

TOKEN_ID = "salt@pve!estate"
NODES = ("pve1", "pve2")


@dataclass
class Vm:
    vmid: int
    config: dict[str, str]
    node: str = "pve1"
    status: str = "stopped"
    pool: str | None = None
    pending: dict[str, str] = field(default_factory=dict)
    boots: list[dict[str, str]] = field(default_factory=list)  # the config at each start
    named_at: float = 0.0  # when the resource list learns its name
    visible: bool = True  # to the token

    @property
    def name(self) -> str | None:
        return self.config.get("name")

    @property
    def digest(self) -> str:
        return hashlib.sha1(repr((self.config, self.pending)).encode()).hexdigest()

    def check(self, digest: str | None = None) -> None:
        if digest and digest != self.digest:
            raise Fault("checksum mismatch (file change by other user?)")
        if "lock" in self.config:
            raise Fault(f"VM is locked ({self.config['lock']})")

    def write(self, values: dict[str, str]) -> None:
        for key, value in values.items():
            self.pending.pop(key, None)
            if self.status == "running" and options.pattern(key, options.LIVE) is None:
                if value != self.config.get(key, options.DEFAULTS.get(key)):
                    self.pending[key] = value
            elif value in ("", options.DEFAULTS.get(key)):
                self.config.pop(key, None)
            else:
                self.config[key] = value


@dataclass
class Task:
    kind: str
    ends: float
    finish: Callable[[], str | None]
    exit: str | None = None


class Cluster:
    def __init__(self) -> None:
        self.vms: dict[int, Vm] = {}
        self.tasks: dict[str, Task] = {}
        self.on_start: Callable[[str], object] = lambda name: None
        self.read_guest_file: Callable[[str, str], str | None] = lambda name, path: None
        self.task_seconds = 0.03
        self.name_delay_seconds = 2.0  # seconds until the resource list has a new VM's name
        self.hold_clones = threading.Event()  # while it is set, no clone ends
        self.clone_exit = "OK"  # or "WARNINGS: 1", or an error
        self.rivals: list[str] = []  # for each, a stranger takes a clone's id: at the "post" or in the "task"
        self.offline: set[str] = set()  # nodes
        self._numbers = itertools.count(1)
        self.add(
            9000,
            "debian",
            template="1",
            memory="2048",
            agent="1,fstrim_cloned_disks=1",
            scsi0="shared:base-9000-disk-0,discard=on,size=8G",
            ide2="shared:vm-9000-cloudinit,media=cdrom",
            net0=options.network("virtio,bridge=vmbr0,firewall=1"),
        )

    def add(self, vmid: int, name: str, node: str = "pve1", **config: str) -> Vm:
        """A VM that somebody else made."""
        self.vms[vmid] = Vm(vmid, {"name": name, **config}, node)
        return self.vms[vmid]

    def named(self, name: str) -> list[Vm]:
        return [vm for vm in list(self.vms.values()) if vm.name == name]

    def _task(self, kind: str, vm: Vm, finish: Callable[[], str | None]) -> str:
        upid = f"UPID:{vm.node}:{next(self._numbers):08X}:00C3D4E5:66F00000:{kind}:{vm.vmid}:{TOKEN_ID}:"
        self.tasks[upid] = Task(kind, time.monotonic() + self.task_seconds, finish)
        return upid

    def _advance(self) -> None:
        for task in self.tasks.values():
            held = task.kind == "qmclone" and self.hold_clones.is_set()
            if task.exit is None and not held and task.ends <= time.monotonic():
                try:
                    task.exit = task.finish() or "OK"
                except Fault as fault:
                    task.exit = str(fault)

    def _entry(self, vm: Vm) -> dict[str, Any]:
        entry = {"id": f"qemu/{vm.vmid}", "vmid": vm.vmid, "node": vm.node, "type": "qemu"}
        entry |= {key: value for key, value in (("lock", vm.config.get("lock")), ("pool", vm.pool)) if value}
        if not vm.name or vm.node in self.offline or time.monotonic() < vm.named_at:
            return entry | {"status": "unknown"}
        return entry | {"name": vm.name, "status": vm.status, "template": int(vm.config.get("template", 0))}

    def _clone(self, source: Vm, given: dict[str, str]) -> str:
        schema = {"newid": options.VMID, "name": options.DNS_NAME, "full": options.FLAG}
        schema |= {"storage|pool|target": options.WORD, "description": options.ANY}
        options.verify(given, schema, "newid")
        source.check()
        vmid, full = int(given["newid"]), given.get("full", "0" if "template" in source.config else "1")
        if "storage" in given and full == "0":
            raise Fault("parameter 'storage' not allowed for linked clones")
        if (target := given.get("target", source.node)) not in NODES:
            raise Fault(f"no such cluster node '{target}'")
        if self.rivals and vmid not in self.vms:
            self.add(vmid, f"rival-{vmid}")
            if self.rivals.pop(0) == "task":
                late = f"can't lock file '/var/lock/qemu-server/lock-{vmid}.conf' - got timeout"
                return self._task("qmclone", source, lambda: late)
        if vmid in self.vms:
            raise Fault(f"unable to create VM {vmid}: config file already exists")
        vm = self.vms[vmid] = Vm(
            vmid, {"lock": "clone", "description": " qmclone temporary file"}, source.node
        )

        def finish() -> str:
            if not re.fullmatch(r"OK|WARNINGS: \d+", self.clone_exit):
                del self.vms[vmid]
                return self.clone_exit
            vm.config = _copied(source, vmid, given)
            vm.node, vm.pool, vm.named_at = (
                target,
                given.get("pool"),
                time.monotonic() + self.name_delay_seconds,
            )
            return self.clone_exit

        return self._task("qmclone", source, finish)

    def _configure(self, vm: Vm, given: dict[str, str]) -> str:
        options.verify(given, options.OPTIONS | {"digest": "[0-9a-f]{40}", "delete": r"[\w,]+"})
        vm.check(given.pop("digest", None))
        given |= dict.fromkeys(filter(None, given.pop("delete", "").split(",")), "")
        if not given:
            raise Fault("no options specified")
        values = {key: value and options.stored(key, value) for key, value in given.items()}
        for key, value in values.items():
            if re.fullmatch(options.DRIVE, key) and (new := re.fullmatch(r"([\w-]+):(\d+)(,.*)?", value)):
                volume = f"{new[1]}:vm-{vm.vmid}-disk-{next(self._numbers)}"
                values[key] = f"{volume}{new[3] or ''},size={new[2]}G"
        return self._task("qmconfig", vm, lambda: vm.write(values))

    def _resize(self, vm: Vm, given: dict[str, str]) -> str:
        schema = {"disk": options.DRIVE, "size": r"\+?\d+(\.\d+)?[KMGT]?", "digest": "[0-9a-f]{40}"}
        options.verify(given, schema, "disk", "size")

        def finish() -> None:
            vm.check(given.get("digest"))
            if not (found := re.search(r"size=(\w+)", vm.config.get(disk := given["disk"], ""))):
                raise Fault(f"disk '{disk}' does not exist")
            old = options.size(found[1])
            new = options.size(given["size"].lstrip("+")) + old * given["size"].startswith("+")
            if new < old:
                raise Fault("shrinking disks is not supported")
            vm.config[disk] = vm.config[disk].replace(found[0], f"size={options.size_text(new)}")

        return self._task("resize", vm, finish)

    def _start(self, vm: Vm, given: dict[str, str]) -> str:
        options.verify(given, {})

        def finish() -> None:
            vm.check()
            if vm.status == "running":
                raise Fault(f"VM {vm.vmid} already running")
            vm.write(dict(vm.pending))
            vm.status = "running"
            vm.boots.append(dict(vm.config))
            self.on_start(vm.name or "")

        return self._task("qmstart", vm, finish)

    def _stop(self, vm: Vm, given: dict[str, str]) -> str:
        options.verify(given, {"timeout": r"\d+"})

        def finish() -> None:
            vm.check()
            vm.status = "stopped"

        return self._task("qmstop", vm, finish)

    def _destroy(self, vm: Vm, given: dict[str, str]) -> str:
        options.verify(given, {"purge|destroy-unreferenced-disks": options.FLAG})
        if "protection" in vm.config:
            raise Fault(f"can't remove VM {vm.vmid} - protection mode enabled")
        if vm.status == "running":
            raise Fault(f"VM {vm.vmid} is running - destroy failed")

        def finish() -> None:
            vm.check()
            del self.vms[vm.vmid]

        return self._task("qmdestroy", vm, finish)

    def _read_file(self, vm: Vm, given: dict[str, str]) -> dict[str, Any]:
        options.verify(given, {"file": options.ANY}, "file")
        if "agent" not in vm.config:
            raise Fault("No QEMU guest agent configured")
        if vm.status != "running":
            raise Fault(f"VM {vm.vmid} is not running")
        if (content := self.read_guest_file(vm.name or "", given["file"])) is None:
            raise Fault(f"Agent error: Failed to open file '{given['file']}': No such file or directory")
        return {"content": content, "bytes-read": len(content)}


def _copied(source: Vm, vmid: int, given: dict[str, str]) -> dict[str, str]:
    config = {key: value for key, value in source.config.items() if key != "template"}
    for key, value in config.items():
        if re.fullmatch(r"net\d+", key):
            config[key] = options.network(value, new_address=True)
        elif re.fullmatch(options.DRIVE, key):
            storage, _, rest = value.partition(":")
            config[key] = f"{given.get('storage', storage)}:{re.sub(r'^[a-z]+-[0-9]+', f'vm-{vmid}', rest)}"
    config["name"] = given.get("name", f"Copy-of-VM-{source.name}")
    return config | ({"description": given["description"]} if "description" in given else {})
