"""Brings one VM to what is declared: clone, configure, grow, and only then start."""

from __future__ import annotations

from contextlib import nullcontext

from saltext_estate.core.config.diagnostics import did_you_mean, format_names
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.net import rest_api
from saltext_estate.core.plan.edits import Edits
from saltext_estate.proxmox_vm.client import Machine, TaskFailed
from saltext_estate.proxmox_vm.cluster import Cluster

from . import cloning, comparison

_TRIES = 5  # against others who draw the same id, or write the same config


def ensure(cluster: Cluster, name: str, edits: Edits) -> str:
    vms = cluster.config.vms
    if name not in vms:
        raise InputError(f"pillar proxmox_vm:vms has no {name}.{did_you_mean(name, vms)}")
    if vms[name].ensure == "absent":
        raise InputError(f"pillar proxmox_vm:vms:{name} is declared absent.")
    with nullcontext() if edits.test else cluster.record(name).locked(cluster.config.timeouts.task):
        machine = _foresee(cluster, name, edits) if edits.test else _obtain(cluster, name, edits)
        if machine is None:
            return f"Would clone {name} from {vms[name].template}."
        machine = _adjust(cluster, name, machine, edits)
    changed = f"{'would change' if edits.test else 'changed'} {format_names(list(edits.changes))}"
    done = "cloned" if "vm" in edits.changes else changed if edits.changes else "already as declared"
    waiting = f" Pending until its next start: {', '.join(machine.pending)}." if machine.pending else ""
    return f"{name} ({machine}): {done}.{waiting}"


def begin(cluster: Cluster, name: str) -> None:
    """Begin the clone of a VM that is missing, and leave the rest to ``ensure``."""
    if cluster.inventory.listed(name):
        return
    with (record := cluster.record(name)).locked(cluster.config.timeouts.task):
        if not record.read():
            cluster.inventory.refresh()
            if not (found := cluster.find(name)).ours:
                cloning.begin(cluster, name, cloning.source(cluster, name, found))


def _note_clone(cluster: Cluster, name: str, edits: Edits) -> None:
    edits.do("vm", None, f"clone of {cluster.config.vms[name].template}")


def _foresee(cluster: Cluster, name: str, edits: Edits) -> Machine | None:
    """In a dry run, the template stands for a VM that is missing."""
    vm, found, intent = cluster.config.vms[name], cluster.find(name), cluster.record(name).read()
    if found.ours and found.ours.config.get("lock") != "clone":
        return found.ours
    if found.ours or (intent.get("cloning") and not found.namesakes):
        template = cluster.inventory.template(str(vm.template))
    else:
        template = cloning.source(cluster, name, found)
    _note_clone(cluster, name, edits)
    todo = comparison.compare(name, vm, template.config | {"name": name}, False)
    edits.changes |= todo.changes | {f"{disk}.size": sizes for disk, sizes in todo.growth.items()}
    if vm.started:
        edits.do("status", "stopped", "running")
    return None


def _obtain(cluster: Cluster, name: str, edits: Edits) -> Machine:
    record = cluster.record(name)
    for attempt in range(_TRIES + 1):
        if (cloned := record.read().get("cloning")) and (warning := cloning.settle(cluster, name)):
            edits.warnings.append(warning)
        found = cluster.find(name)
        if not (found.ours or cloned):
            cluster.inventory.refresh()  # another job may have made it since the list was read
            found = cluster.find(name)
        if machine := found.ours:
            if cloned:
                _note_clone(cluster, name, edits)
            if cloned or record.read().get("vmid") != machine.vmid:
                record.write(vmid=machine.vmid)
            if machine.config.get("lock") == "clone":
                return _unlocked(cluster, name, machine, cluster.config.timeouts.task)
            return machine
        if attempt < _TRIES:
            cloning.begin(cluster, name, cloning.source(cluster, name, found))
    raise EstateError(f"{name}: {_TRIES} clones in a row lost their id or went unanswered. Run again.")


def _unlocked(cluster: Cluster, name: str, machine: Machine, seconds: float) -> Machine:
    """Read it again."""
    if not (again := cluster.unlocked(machine.vmid, seconds)) or again.mark.get("name") != name:
        raise EstateError(f"{name} ({machine}) was removed during this run.")
    return again


def _plan(cluster: Cluster, name: str, machine: Machine) -> comparison.Plan:
    vm = cluster.config.vms[name]
    password = vm.cloud_init.password
    known = bool(password and cluster.record(name).has_password(machine.vmid, password.get_secret_value()))
    todo = comparison.compare(name, vm, machine.config, known)
    pool = cluster.inventory.entries.get(machine.vmid, {}).get("pool")
    if obstacles := comparison.misplaced(vm, machine, pool) + todo.obstacles:
        raise EstateError(f"{name} ({machine}) is left as it is. {' '.join(obstacles)}")
    return todo


def _adjust(cluster: Cluster, name: str, machine: Machine, edits: Edits) -> Machine:
    client, timeouts, started = cluster.client, cluster.config.timeouts, cluster.config.vms[name].started
    todo, running = _plan(cluster, name, machine), client.is_running(machine)
    if not (todo.options or todo.growth) and running == started:
        return machine
    if "lock" in machine.config and not edits.test:
        machine = _unlocked(cluster, name, machine, timeouts.lock)
        todo, running = _plan(cluster, name, machine), client.is_running(machine)

    def do(what: str, old: str, new: str, method: str, call: str, **given: object) -> None:
        edits.do(what, old, new, lambda: client.run(method, f"{machine.path}/{call}", given))

    if running and not started:
        do("status", "running", "stopped", "POST", "status/shutdown", timeout=int(timeouts.shutdown))
    if edits.test:
        edits.changes |= todo.changes
    else:
        _configure(cluster, name, machine, edits)
    for disk, sizes in todo.growth.items():
        do(f"{disk}.size", sizes["old"], sizes["new"], "PUT", "resize", disk=disk, size=sizes["new"])
    if not edits.test:
        machine = _read_back(cluster, name, machine, edits)
    if started and not running:
        do("status", "stopped", "running", "POST", "status/start")
        return machine if edits.test or not machine.pending else client.read(machine.node, machine.vmid)
    return machine


def _configure(cluster: Cluster, name: str, machine: Machine, edits: Edits) -> None:
    for attempt in range(1, _TRIES + 1):
        if not (todo := _plan(cluster, name, machine)).options:
            return
        given = {key: value for key, value in todo.options.items() if value}
        if emptied := [key for key in todo.options if key not in given]:
            given["delete"] = ",".join(emptied)
        try:
            cluster.client.run("POST", f"{machine.path}/config", given | {"digest": machine.config["digest"]})
        except (rest_api.ApiError, TaskFailed) as err:
            if "checksum mismatch" not in str(err) or attempt == _TRIES:
                raise
            machine = _unlocked(cluster, name, machine, cluster.config.timeouts.lock)
            continue
        edits.changes |= todo.changes
        if password := given.get("cipassword"):
            cluster.record(name).keep_password(machine.vmid, password)
        return


def _read_back(cluster: Cluster, name: str, machine: Machine, edits: Edits) -> Machine:
    """A storage may round a size up, so only a disk that is still too small counts."""
    machine = cluster.client.read(machine.node, machine.vmid)
    left = comparison.compare(name, cluster.config.vms[name], machine.config, True)
    if ignored := [*left.changes, *(f"{disk}.size" for disk in left.growth)]:
        edits.changes = {key: change for key, change in edits.changes.items() if key not in ignored}
        raise EstateError(f"{name} ({machine}): Proxmox did not keep {', '.join(ignored)} as declared.")
    return machine
