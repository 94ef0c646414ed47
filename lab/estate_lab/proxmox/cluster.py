"""The VMs and tasks of the stand-in cluster. A task ends at the first request after its time is up."""

from __future__ import annotations

import hashlib
import itertools
import re
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from . import hotplug, options
from .options import ApiError

TOKEN_ID = "salt@pve!estate"
NODES = ("pve1", "pve2")


@dataclass
class Vm:
    """A VM or a template."""

    vmid: int
    config: dict[str, str]
    node: str = "pve1"
    status: str = "stopped"
    pool: str | None = None
    pending: dict[str, str] = field(default_factory=dict)
    boot_configs: list[dict[str, str]] = field(default_factory=list)  # the config at each start
    name_listed_at: float = 0.0  # when the resource list learns its name
    visible: bool = True  # to the token
    is_under_ha: bool = False
    ignores_shutdown: bool = False  # its guest does not react to the power button
    agent_answers: bool = True

    @property
    def name(self) -> str | None:
        """Return the VM's name. It has none while it is being cloned."""
        return self.config.get("name")

    @property
    def digest(self) -> str:
        """Return the checksum with which a client detects another client's write."""
        return hashlib.sha1(repr((self.config, self.pending)).encode()).hexdigest()

    def check_writable(self, digest: str | None = None, digest_error: str = "") -> None:
        """Raise ApiError if the VM is locked, or has changed since ``digest`` was read."""
        if digest and digest != self.digest:
            raise ApiError(f"{digest_error} (file change by other user?)")
        if "lock" in self.config:
            raise ApiError(f"VM is locked ({self.config['lock']})")

    def release_drive(self, key: str, destroy: bool) -> None:
        """Keep a deleted drive's volume as an unused disk, unless it is to be destroyed."""
        if "protection" in self.config:
            raise ApiError(f"can't remove drive '{key}' - protection mode enabled")
        volume = self.config[key].partition(",")[0]
        if not destroy and f":vm-{self.vmid}-disk-" in volume:
            index = next(index for index in itertools.count() if f"unused{index}" not in self.config)
            self.config[f"unused{index}"] = volume

    def set_options(self, values: dict[str, str]) -> None:
        """Store options, or leave them pending if the running VM cannot take them. Empty text deletes."""
        for key, value in values.items():
            self.pending.pop(key, None)
            if self.status == "running" and not hotplug.applies_at_once(self.config, key, value):
                if value != self.config.get(key, options.DEFAULTS.get(key) if value else ""):
                    self.pending[key] = value
            elif value in ("", options.DEFAULTS.get(key)):
                self.config.pop(key, None)
            else:
                self.config[key] = value


@dataclass
class Task:
    """A change that Proxmox makes in the background."""

    kind: str
    ends_at: float
    finish: Callable[[], str | None]  # makes the change, and may return an exit status
    exit_status: str | None = None


class Cluster:
    """Two nodes and the template ``debian``. Tests set the public attributes to inject faults."""

    def __init__(self) -> None:
        self.vms: dict[int, Vm] = {}
        self.tasks: dict[str, Task] = {}
        self.on_start: Callable[[str], object] = lambda name: None
        self.on_stop: Callable[[str], object] = lambda name: None
        self.read_guest_file: Callable[[str, str], str | None] = lambda name, path: None
        self.task_seconds = 0.03
        self.ha_seconds = 0.05  # until the HA manager acts on a request
        self.reboot_seconds = 0.1  # from the end of a reboot's task until the VM starts again
        self.name_delay_seconds = 2.0  # until the resource list has a new VM's name
        self.hold_clones = threading.Event()  # while it is set, no clone ends
        self.clone_exit_status = "OK"  # or "WARNINGS: 1", or an error
        # For each item, another client takes a clone's id. That shows at the "post" or in the "task".
        self.vmid_races: list[str] = []
        self.clone_lock_timeouts = 0  # this many clones fail, because another holds their storage's lock
        self.digest_error = "checksum mismatch"  # before qemu-server 8.2.5, "checksum missmatch"
        self.offline_nodes: set[str] = set()
        self._serial_numbers = itertools.count(1)
        self.add_vm(
            9000,
            "debian",
            template="1",
            memory="2048",
            agent="1,fstrim_cloned_disks=1",
            scsi0="shared:base-9000-disk-0,discard=on,size=8G",
            ide2="shared:vm-9000-cloudinit,media=cdrom",
            net0=options.normalise_network("virtio,bridge=vmbr0,firewall=1"),
        )

    def add_vm(self, vmid: int, name: str, node: str = "pve1", **config: str) -> Vm:
        """Add a VM as if another client had made it."""
        self.vms[vmid] = Vm(vmid, {"name": name, **config}, node)
        return self.vms[vmid]

    def vms_named(self, name: str) -> list[Vm]:
        """Return the VMs that have this name."""
        return [vm for vm in list(self.vms.values()) if vm.name == name]

    def _start_task(self, kind: str, vm: Vm, finish: Callable[[], str | None]) -> str:
        upid = (
            f"UPID:{vm.node}:{next(self._serial_numbers):08X}:00C3D4E5:66F00000:{kind}:{vm.vmid}:{TOKEN_ID}:"
        )
        self.tasks[upid] = Task(kind, time.monotonic() + self.task_seconds, finish)
        return upid

    def _start_or_queue(self, action: str, vm: Vm, finish: Callable[[], None]) -> str:
        """Start a task. For a VM under HA, it only queues a request, and ends before the work is done."""
        if not vm.is_under_ha:
            return self._start_task("qmigrate" if action == "migrate" else f"qm{action}", vm, finish)
        self.tasks[f"HA request {next(self._serial_numbers)}"] = Task(
            "ha", time.monotonic() + self.ha_seconds, finish
        )
        return self._start_task(f"ha{action}", vm, lambda: None)

    def _finish_due_tasks(self) -> None:
        for task in list(self.tasks.values()):
            is_blocked = task.kind == "qmclone" and self.hold_clones.is_set()
            if task.exit_status is None and not is_blocked and task.ends_at <= time.monotonic():
                try:
                    task.exit_status = task.finish() or "OK"
                except ApiError as error:
                    task.exit_status = str(error)

    def _resource_entry(self, vm: Vm) -> dict[str, Any]:
        entry = {"id": f"qemu/{vm.vmid}", "vmid": vm.vmid, "node": vm.node, "type": "qemu"}
        entry |= {key: value for key, value in (("lock", vm.config.get("lock")), ("pool", vm.pool)) if value}
        entry |= {"hastate": "started" if vm.status == "running" else "stopped"} if vm.is_under_ha else {}
        if not vm.name or vm.node in self.offline_nodes or time.monotonic() < vm.name_listed_at:
            return entry | {"status": "unknown"}
        return entry | {"name": vm.name, "status": vm.status, "template": int(vm.config.get("template", 0))}

    def _clone(self, source: Vm, parameters: dict[str, str]) -> str:
        schema = {"newid": options.VMID, "name": options.DNS_NAME, "full": options.BOOLEAN}
        schema |= {"storage|pool|target": options.WORD, "description": options.ANY_TEXT}
        options.validate(parameters, schema, "newid")
        source.check_writable()
        vmid = int(parameters["newid"])
        full = parameters.get("full", "0" if "template" in source.config else "1")
        if "storage" in parameters and full == "0":
            raise ApiError("parameter 'storage' not allowed for linked clones")
        target = parameters.get("target", source.node)
        if target not in NODES:
            raise ApiError(f"no such cluster node '{target}'")
        if self.vmid_races and vmid not in self.vms:
            self.add_vm(vmid, f"rival-{vmid}")
            if self.vmid_races.pop(0) == "task":
                lock_error = f"can't lock file '/var/lock/qemu-server/lock-{vmid}.conf' - got timeout"
                return self._start_task("qmclone", source, lambda: lock_error)
        if vmid in self.vms:
            raise ApiError(f"unable to create VM {vmid}: config file already exists")
        vm = Vm(vmid, {"lock": "clone", "description": " qmclone temporary file"}, source.node)
        self.vms[vmid] = vm

        def finish() -> str:
            if self.clone_lock_timeouts:
                self.clone_lock_timeouts -= 1
                del self.vms[vmid]
                return "clone failed: cfs-lock 'storage-shared' error: got lock request timeout"
            if not re.fullmatch(r"OK|WARNINGS: \d+", self.clone_exit_status):
                del self.vms[vmid]
                return self.clone_exit_status
            vm.config = _cloned_config(source, vmid, parameters)
            vm.node = target
            vm.pool = parameters.get("pool")
            vm.name_listed_at = time.monotonic() + self.name_delay_seconds
            return self.clone_exit_status

        return self._start_task("qmclone", source, finish)

    def _configure(self, vm: Vm, parameters: dict[str, str]) -> str:
        schema = {"digest": "[0-9a-f]{40}", "delete": r"[\w,]+", "force": options.BOOLEAN}
        required = ["delete"] if "force" in parameters else []
        options.validate(parameters, options.OPTIONS | schema, *required)
        vm.check_writable(parameters.pop("digest", None), self.digest_error)
        destroys_disks = parameters.pop("force", "0") == "1"
        parameters |= dict.fromkeys(filter(None, parameters.pop("delete", "").split(",")), "")
        if not parameters:
            raise ApiError("no options specified")
        values = {key: value and options.normalise_option(key, value) for key, value in parameters.items()}
        for key, value in values.items():
            allocation = re.fullmatch(r"([\w-]+):(\d+)(,.*)?", value)
            if allocation and re.fullmatch(options.DRIVE, key):
                storage, gibibytes, properties = allocation.groups("")
                volume = f"{storage}:vm-{vm.vmid}-disk-{next(self._serial_numbers)}"
                values[key] = f"{volume}{properties},size={gibibytes}G"

        def finish() -> None:
            for key, value in values.items():
                if not value and re.fullmatch(options.DRIVE, key) and key in vm.config:
                    vm.release_drive(key, destroys_disks)
            vm.set_options(values)

        return self._start_task("qmconfig", vm, finish)

    def _configure_at_once(self, vm: Vm, parameters: dict[str, str]) -> None:
        """Configure a VM without a task, as a PUT does."""
        self.tasks.pop(self._configure(vm, parameters)).finish()

    def _resize(self, vm: Vm, parameters: dict[str, str]) -> str:
        schema = {"disk": options.DRIVE, "size": r"\+?\d+(\.\d+)?[KMGT]?", "digest": "[0-9a-f]{40}"}
        options.validate(parameters, schema, "disk", "size")

        def finish() -> None:
            vm.check_writable(parameters.get("digest"), self.digest_error)
            disk = parameters["disk"]
            size_property = re.search(r"size=(\w+)", vm.config.get(disk, ""))
            if not size_property:
                raise ApiError(f"disk '{disk}' does not exist")
            old = options.parse_size(size_property[1])
            new = options.parse_size(parameters["size"].lstrip("+"))
            if parameters["size"].startswith("+"):
                new += old
            if new < old:
                raise ApiError("shrinking disks is not supported")
            vm.config[disk] = vm.config[disk].replace(size_property[0], f"size={options.format_size(new)}")

        return self._start_task("resize", vm, finish)

    def _power_on(self, vm: Vm) -> None:
        vm.check_writable()
        if vm.status == "running":
            raise ApiError(f"VM {vm.vmid} already running")
        vm.set_options(dict(vm.pending))
        vm.status = "running"
        vm.boot_configs.append(dict(vm.config))
        self.on_start(vm.name or "")

    def _power_off(self, vm: Vm, needs_guest: bool) -> None:
        vm.check_writable()
        if vm.status != "running":
            return
        if needs_guest and vm.ignores_shutdown:
            raise ApiError("VM quit/powerdown failed - got timeout")
        vm.status = "stopped"
        vm.set_options(dict(vm.pending))  # so an empty list of them does not say that the VM is up again
        self.on_stop(vm.name or "")

    def _start(self, vm: Vm, parameters: dict[str, str]) -> str:
        options.validate(parameters, {})
        return self._start_or_queue("start", vm, lambda: self._power_on(vm))

    def _stop(self, vm: Vm, parameters: dict[str, str]) -> str:
        options.validate(parameters, {"timeout": r"\d+"})
        return self._start_or_queue("stop", vm, lambda: self._power_off(vm, needs_guest=False))

    def _shut_down(self, vm: Vm, parameters: dict[str, str]) -> str:
        """Ask the guest to power off. The HA manager ends one that does not by force."""
        options.validate(parameters, {"timeout": r"\d+", "forceStop": options.BOOLEAN})
        needs_guest = not vm.is_under_ha and parameters.get("forceStop") != "1"
        action = "stop" if vm.is_under_ha else "shutdown"
        return self._start_or_queue(action, vm, lambda: self._power_off(vm, needs_guest))

    def _reboot(self, vm: Vm, parameters: dict[str, str]) -> str:
        """Shut a VM down, also under HA. The task ends there, and qmeventd starts the VM again."""
        options.validate(parameters, {"timeout": r"\d+"})
        if vm.status != "running":
            raise ApiError(f"VM {vm.vmid} not running")

        def start_again() -> None:
            if self.vms.get(vm.vmid) is vm:
                self._power_on(vm)

        def finish() -> None:
            if vm.status == "running":
                self._power_off(vm, needs_guest=True)
                self.tasks[f"reboot request {next(self._serial_numbers)}"] = Task(
                    "qmstart", time.monotonic() + self.reboot_seconds, start_again
                )

        return self._start_task("qmreboot", vm, finish)

    def _check_migration(self, vm: Vm, parameters: dict[str, str]) -> dict[str, Any]:
        options.validate(parameters, {"target": options.WORD})
        vm.check_writable()
        local_disks = [
            {"volid": value.partition(",")[0], "cdrom": int("media=cdrom" in value)}
            for key, value in vm.config.items()
            if re.fullmatch(options.DRIVE, key) and value.startswith("local")
        ]
        return {
            "running": int(vm.status == "running"),
            "allowed_nodes": [node for node in NODES if node != vm.node],
            "not_allowed_nodes": {node: {} for node in NODES if node != vm.node},
            "local_disks": local_disks,
            "local_resources": [key for key in vm.config if re.fullmatch(r"(hostpci|usb)\d+", key)],
        }

    def _migrate(self, vm: Vm, parameters: dict[str, str]) -> str:
        options.validate(
            parameters, {"target": options.WORD, "online|with-local-disks": options.BOOLEAN}, "target"
        )
        target = parameters["target"]
        if target == vm.node:
            raise options.invalid_parameters({"target": "target is local node."})
        if target not in NODES:
            raise ApiError(f"no such cluster node '{target}'")
        vm.check_writable()
        is_running = vm.status == "running"
        if is_running and parameters.get("online") != "1":
            raise ApiError("can't migrate running VM without --online")
        preconditions = self._check_migration(vm, {})
        copies_disks = parameters.get("with-local-disks") == "1" or vm.is_under_ha

        def finish() -> None:
            if preconditions["local_resources"] or (
                is_running and preconditions["local_disks"] and not copies_disks
            ):
                raise ApiError("migration aborted")
            vm.node = target

        return self._start_or_queue("migrate", vm, finish)

    def _destroy(self, vm: Vm, parameters: dict[str, str]) -> str:
        options.validate(parameters, {"purge|destroy-unreferenced-disks": options.BOOLEAN})
        if vm.is_under_ha and parameters.get("purge") != "1":
            raise ApiError(
                f"unable to remove VM {vm.vmid} - used in HA resources and purge parameter not set."
            )
        if "protection" in vm.config:
            raise ApiError(f"can't remove VM {vm.vmid} - protection mode enabled")
        if vm.status == "running":
            raise ApiError(f"VM {vm.vmid} is running - destroy failed")

        def finish() -> None:
            vm.check_writable()
            del self.vms[vm.vmid]

        return self._start_task("qmdestroy", vm, finish)

    def _ping_agent(self, vm: Vm, parameters: dict[str, str]) -> dict[str, Any]:
        if "agent" not in vm.config:
            raise ApiError("No QEMU guest agent configured")
        if vm.status != "running":
            raise ApiError(f"VM {vm.vmid} is not running")
        if not vm.agent_answers:
            raise ApiError("QEMU guest agent is not running")
        return {"result": {}}

    def _read_file(self, vm: Vm, parameters: dict[str, str]) -> dict[str, Any]:
        options.validate(parameters, {"file": options.ANY_TEXT}, "file")
        self._ping_agent(vm, {})
        content = self.read_guest_file(vm.name or "", parameters["file"])
        if content is None:
            raise ApiError(
                f"Agent error: Failed to open file '{parameters['file']}': No such file or directory"
            )
        return {"content": content, "bytes-read": len(content)}


def _cloned_config(source: Vm, vmid: int, parameters: dict[str, str]) -> dict[str, str]:
    config = {key: value for key, value in source.config.items() if key != "template"}
    for key, value in config.items():
        if re.fullmatch(r"net\d+", key):
            config[key] = options.normalise_network(value, new_address=True)
        elif re.fullmatch(options.DRIVE, key):
            storage, _, volume = value.partition(":")
            new_volume = re.sub(r"^[a-z]+-[0-9]+", f"vm-{vmid}", volume)
            config[key] = f"{parameters.get('storage', storage)}:{new_volume}"
    config["smbios1"] = f"uuid={uuid.uuid4()}"
    config["vmgenid"] = str(uuid.uuid4())
    config["name"] = parameters.get("name", f"Copy-of-VM-{source.name}")
    return config | ({"description": parameters["description"]} if "description" in parameters else {})
