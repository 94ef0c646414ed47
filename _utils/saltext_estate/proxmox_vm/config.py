"""The schema of pillar ``proxmox_vm``."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool

from saltext_estate.core.config.validation import (
    FilePath,
    Model,
    Seconds,
    Secret,
    Text,
    Texts,
    parse_text,
    pattern_parser,
    pattern_validator,
    reject_boolean,
    wrap_in_list,
)
from saltext_estate.proxmox_vm.options import addresses, formats, property_strings

parse_vm_name = pattern_parser(
    rf"(?=.{{1,200}}$){property_strings.DNS_NAME_PATTERN}", "a DNS name: letters, digits, hyphens and dots"
)


def _parse_url(value: object) -> str:
    """Return the server's root URL. One copied from the web interface ends in a fragment."""
    expected = "an https:// URL with no login in it, such as https://pve.example.com:8006"
    url = pattern_parser(r"https://[^\s/@?#]+(/[^\s?#]*)?(#\S*)?", expected)(value)
    return url.partition("#")[0].rstrip("/").removesuffix("/api2/json")


def _parse_text_or_boolean(value: object) -> str | bool:
    return value if isinstance(value, bool) else parse_text(value)


def _parse_option_value(value: object) -> formats.OptionValue:
    """Read an option's value: text, a boolean, or a mapping of those that stands for a property string."""
    if isinstance(value, dict):
        return {parse_text(key): _parse_text_or_boolean(item) for key, item in value.items()}
    return _parse_text_or_boolean(value)


def _option_validator(option: str) -> BeforeValidator:
    """Return a validator that checks a value of ``option`` and encodes it for the API."""
    return BeforeValidator(lambda value: formats.encode_option(option, _parse_option_value(value)))


def _validate_option_name(option: str) -> str:
    formats.check_option_name(option)
    return option


def _number_network_devices(value: object) -> object:
    """Turn a list of devices into a mapping from ``net0`` upwards."""
    return {f"net{index}": item for index, item in enumerate(value)} if isinstance(value, list) else value


def _wrap_single_ipconfig(value: object) -> object:
    return [value] if isinstance(value, dict) else wrap_in_list(value)


def _split_ssh_keys(value: object) -> object:
    """Return one key per item, without comments. An item may be a whole authorized_keys file."""
    items = wrap_in_list(value)
    if not isinstance(items, list):
        return items
    lines = (line.strip() for item in items for line in parse_text(item).splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def _parse_memory(value: object) -> object:
    """Convert a size with a unit to MiB."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([MGT])(i?B)?", value) if isinstance(value, str) else None
    if match:
        return property_strings.size_in_bytes(match[1] + match[2]) // 2**20
    return reject_boolean(value)


def _parse_disk_size(value: object) -> str:
    """Return a size in Proxmox's spelling: ``32 GiB`` becomes ``32G``."""
    size = pattern_parser(r"\d+(\.\d+)? ?[KMGT](i?B)?", "the whole size with its unit, such as 32G")(value)
    return size.replace(" ", "").rstrip("iB")


PositiveCount = Annotated[int, Field(ge=1), BeforeValidator(reject_boolean)]
VmName = Annotated[str, BeforeValidator(parse_vm_name)]
VmNames = Annotated[list[VmName], BeforeValidator(wrap_in_list)]
Identifier = Annotated[str, pattern_validator(r"[A-Za-z0-9_][\w./-]*", "a name without spaces")]
Setting = Annotated[StrictBool | Text | dict[Text, StrictBool | Text], BeforeValidator(_parse_option_value)]
SingleLine = Annotated[str, pattern_validator(".*", "one line of text")]
NodeName = Annotated[
    str, pattern_validator(property_strings.DNS_LABEL_PATTERN, "a node's name, without its domain")
]
StorageName = Annotated[str, pattern_validator(formats.STORAGE_PATTERN, "a storage such as local-lvm")]
NameServer = Annotated[Text, AfterValidator(formats.validate_name_servers)]
IpConfigs = Annotated[
    list[Annotated[str, _option_validator("ipconfig0")]],
    Field(max_length=32),
    BeforeValidator(_wrap_single_ipconfig),
]
DiskName = Annotated[
    str,
    pattern_validator(r"(ide|sata|scsi|virtio)\d+", "a disk such as scsi0"),
    AfterValidator(_validate_option_name),
]
DeviceName = Annotated[
    str, pattern_validator(r"net\d+", "a device such as net0"), AfterValidator(_validate_option_name)
]
Networks = Annotated[
    dict[DeviceName, Annotated[str, _option_validator("net0")]], BeforeValidator(_number_network_devices)
]
Tag = Annotated[str, pattern_validator(r"(?a)\w[\w+.-]*", "a tag of letters, digits and _ + . -")]
SshKey = Annotated[
    str, pattern_validator(r"(.* )?(ssh|ecdsa|sk)-\S+ [A-Za-z0-9+/]+=*( .*)?", "a public key on one line")
]


class CloudInit(Model):
    """Cloud-init settings, applied before the first start. The template needs a cloud-init drive."""

    user: SingleLine | None = None
    """The user who gets the password and the SSH keys."""
    password: Secret | None = None
    """That user's password, or its hash."""
    ssh_keys: Annotated[list[SshKey], BeforeValidator(_split_ssh_keys)] | None = None
    """That user's public keys. Keys that are not listed are removed."""
    nameserver: Annotated[list[NameServer], BeforeValidator(wrap_in_list)] | None = None
    """DNS servers."""
    searchdomain: Annotated[list[SingleLine], BeforeValidator(wrap_in_list)] | None = None
    """DNS search domains."""
    ipconfig: IpConfigs | None = None
    """
    The addresses of `net0`, or a list with an item for each device in order. An item is `ip=dhcp`, or has
    `ip`, `gw`, `ip6` and `gw6`. Addresses that are not listed are removed.
    """
    custom: Annotated[str, _option_validator("cicustom")] | None = None
    """Snippets that are already on a storage, such as `vendor=local:snippets/minion.yaml`."""


class Vm(Model):
    """One VM, keyed by its name. Options that pillar has never declared are left unchanged."""

    ensure: Literal["present", "absent"] = "present"
    """`absent` deletes the VM, if `allow_delete` names it."""
    template: Identifier | None = None
    """The name or id of the template to clone. Required unless the VM is absent or has `adopt`."""
    adopt: bool = False
    """Take over an existing VM of this name that the pack did not make. Of several, `vmid` chooses."""
    renamed_from: VmName | None = None
    """The VM's earlier key. That VM is renamed, and no new one is cloned."""
    node: NodeName | None = None
    """The node, by default the template's. A clone elsewhere needs shared storage. A change migrates."""
    vmid: Annotated[int, Field(ge=100, le=999_999_999)] | None = None
    """The VM's id. By default, the next free one."""
    full: bool | None = None
    """Copy the template's disks instead of linking to them. By default, true only if `storage` is set."""
    storage: StorageName | None = None
    """The storage for a full clone's disks."""
    pool: Identifier | None = None
    """The resource pool that the clone joins."""
    cores: PositiveCount | None = None
    """Cores per socket."""
    sockets: PositiveCount | None = None
    """CPU sockets."""
    memory: Annotated[int, Field(ge=16), BeforeValidator(_parse_memory)] | None = None
    """Memory in MiB, or with a unit: `8G`."""
    disks: dict[DiskName, Annotated[str, BeforeValidator(_parse_disk_size)]] = {}
    """Sizes by disk, such as `scsi0: 32G`. A disk can only grow."""
    networks: Networks = {}
    """Properties by device, such as `net0: {bridge: vmbr0, tag: 20}`, or a list. `""` removes a property."""
    cloud_init: CloudInit = CloudInit()
    tags: Annotated[list[Tag], BeforeValidator(wrap_in_list)] | None = None
    """The VM's tags. Tags that are not listed are removed."""
    onboot: bool | None = None
    """Start the VM when its node boots."""
    agent: bool | None = None
    """Let Proxmox talk to the QEMU guest agent."""
    started: bool = True
    """Keep the VM running. `false` shuts it down."""
    settings: dict[Text, Setting] = {}
    """Other options under Proxmox's names, such as `cpu: host`. A property string may be a mapping."""

    @property
    def full_clone(self) -> bool:
        """Return whether the clone gets its own copy of the disks."""
        return bool(self.storage) if self.full is None else self.full

    @property
    def static_addresses(self) -> dict[str, str]:
        """Return the declared IP and MAC addresses, each with the key that holds it."""
        ipconfigs = {f"ipconfig{index}": value for index, value in enumerate(self.cloud_init.ipconfig or ())}
        return {
            address: f"networks:{option}" if option in self.networks else "cloud_init:ipconfig"
            for address, option in addresses.find_addresses(self.networks | ipconfigs).items()
        }


class Timeouts(Model):
    """How long to wait, in seconds."""

    api: Seconds = 30
    """For a server that does not answer."""
    task: Seconds = 1800
    """For a clone or another task to end, and for another job that is working on the same VM."""
    lock: Seconds = 120
    """For a lock, such as a backup's, on a VM that needs a change."""
    shutdown: Seconds = 180
    """For a guest to shut down. It is then forced off only under HA, and never for a restart."""
    boot: Seconds = 600
    """For a restarted VM to run again, and for its guest agent to answer."""


class ProxmoxConfig(Model):
    """A Proxmox VE cluster and its VMs."""

    url: Annotated[str, BeforeValidator(_parse_url)]
    """The URL of any node, such as `https://pve.example.com:8006`, with or without `/api2/json`."""
    token_id: Annotated[
        str, pattern_validator(r"(?=[!-~]+$)[^!=]+@[\w.-]+![\w.-]+", "USER@REALM!TOKEN, and no secret")
    ]
    """The API token's id, such as `salt@pve!estate`."""
    token_secret: Secret
    """The API token's secret."""
    ca_file: FilePath | None = None
    """A copy of the cluster's `/etc/pve/pve-root-ca.pem`. By default, the system's CAs are trusted."""
    insecure: bool = False
    """Do not verify the server's certificate."""
    timeouts: Timeouts = Timeouts()
    defaults: dict[str, Any] = {}
    """Default keys for every VM. A VM removes a default by setting it to `null`."""
    allow_delete: Texts = []
    """The names of the VMs that may be deleted, even if `vms` no longer has them. A disk is `VM:scsi1`."""
    allow_restart: VmNames = []
    """The names of the VMs that may be restarted for pending options, or shut down although under HA."""
    allow_replace: VmNames = []
    """The names of the VMs that a saved plan may delete and clone anew, as for another `template`."""
    temporary_ipconfig: IpConfigs = []
    """A free address for the temporary VM, while a node with a static one is replaced. By default, DHCP."""
    parallel_clones: PositiveCount = 4
    """How many clones may run at once. Lower it for a storage whose lock times out."""
    vms: dict[VmName, Vm] = {}
    """The VMs, by name."""
