import pytest

from saltext_estate.proxmox_vm.options import hotplug

DEVICES = {"scsi0": "shared:vm-100-disk-0", "ide2": "none,media=cdrom", "net0": "virtio,bridge=vmbr0"}


@pytest.mark.parametrize(
    ("setting", "live_fields", "cold_fields"),
    [
        ("1", "tags ipconfig0 net1 net0.mtu scsi1 scsi0.size ide2", "cores memory cpu sata0 scsi0.ssd"),
        ("0", "tags net0.tag scsi0.size", "net1 net0.mtu scsi1 tablet"),
        ("memory,cpu", "memory vcpus", "cores scsi1"),
    ],
)
def test_what_waits_for_a_restart(setting, live_fields, cold_fields):
    fields = f"{live_fields} {cold_fields}".split()
    config = DEVICES | {"hotplug": setting}
    assert [field for field in fields if hotplug.needs_restart(field, config)] == cold_fields.split()
