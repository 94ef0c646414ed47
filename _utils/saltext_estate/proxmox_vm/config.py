"""The model of pillar ``proxmox_vm``."""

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

from .options import formats, property_strings

vm_name = pattern_parser(
    rf"(?=.{{1,200}}$){property_strings.DNS_NAME}", "a DNS name: letters, digits, hyphens and dots"
)


def _url(value: object) -> str:
    need = "an https:// URL with no login in it, such as https://pve.example.com:8006"
    url = pattern_parser(r"https://[^\s/@?#]+(/[^\s?#]*)?(#\S*)?", need)(value)
    return url.partition("#")[0].rstrip("/").removesuffix("/api2/json")


def _text_or_boolean(value: object) -> str | bool:
    return value if isinstance(value, bool) else parse_text(value)


def _setting(value: object) -> formats.Value:
    """Read an option's value: text, a boolean, or a mapping of those that stands for a property string."""
    if isinstance(value, dict):
        return {parse_text(key): _text_or_boolean(item) for key, item in value.items()}
    return _text_or_boolean(value)


def _option(option: str) -> BeforeValidator:
    return BeforeValidator(lambda value: formats.encode(option, _setting(value)))


def _existing(option: str) -> str:
    formats.check_name(option)
    return option


def _numbered(value: object) -> object:
    return {f"net{index}": item for index, item in enumerate(value)} if isinstance(value, list) else value


def _several(value: object) -> object:
    return [value] if isinstance(value, dict) else wrap_in_list(value)


def _lines(value: object) -> object:
    """One item may hold a whole authorized_keys file."""
    if not isinstance(value := wrap_in_list(value), list):
        return value
    lines = (line.strip() for item in value for line in parse_text(item).splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def _memory(value: object) -> object:
    if isinstance(value, str) and (found := re.fullmatch(r"(\d+(?:\.\d+)?) ?([MGT])(i?B)?", value)):
        return property_strings.size(found[1] + found[2]) // 2**20
    return reject_boolean(value)


def _size(value: object) -> str:
    given = pattern_parser(r"\d+(\.\d+)? ?[KMGT](i?B)?", "the whole size with its unit, such as 32G")(value)
    return given.replace(" ", "").rstrip("iB")


Count = Annotated[int, Field(ge=1), BeforeValidator(reject_boolean)]
Word = Annotated[str, pattern_validator(r"[A-Za-z0-9_][\w./-]*", "a name without spaces")]
Setting = Annotated[StrictBool | Text | dict[Text, StrictBool | Text], BeforeValidator(_setting)]
Line = Annotated[str, pattern_validator(".*", "one line of text")]
NodeName = Annotated[str, pattern_validator(property_strings.DNS_LABEL, "a node's name, without its domain")]
Storage = Annotated[str, pattern_validator(formats.STORAGE, "a storage such as local-lvm")]
NameServer = Annotated[Text, AfterValidator(formats.name_server)]
IpConfigs = Annotated[
    list[Annotated[str, _option("ipconfig0")]], Field(max_length=32), BeforeValidator(_several)
]
Disk = Annotated[
    str, pattern_validator(r"(ide|sata|scsi|virtio)\d+", "a disk such as scsi0"), AfterValidator(_existing)
]
Device = Annotated[str, pattern_validator(r"net\d+", "a device such as net0"), AfterValidator(_existing)]
Tag = Annotated[str, pattern_validator(r"(?a)\w[\w+.-]*", "a tag of letters, digits and _ + . -")]
SshKey = Annotated[
    str, pattern_validator(r"(.* )?(ssh|ecdsa|sk)-\S+ [A-Za-z0-9+/]+=*( .*)?", "a public key on one line")
]


class CloudInit(Model):
    """Set before the first start. The template needs a cloud-init drive."""

    user: Line | None = None
    """The user who gets the password and keys."""
    password: Secret | None = None
    """That user's password, or its hash."""
    ssh_keys: Annotated[list[SshKey], BeforeValidator(_lines)] | None = None
    """All of that user's public keys."""
    nameserver: Annotated[list[NameServer], BeforeValidator(wrap_in_list)] | None = None
    """DNS servers."""
    searchdomain: Annotated[list[Line], BeforeValidator(wrap_in_list)] | None = None
    """DNS search domains."""
    ipconfig: IpConfigs | None = None
    """For `net0`, or a list for each device in turn: `ip=dhcp`, or `ip`, `gw`, `ip6` and `gw6`. Others go."""
    custom: Annotated[str, _option("cicustom")] | None = None
    """Snippets that are already on a storage, such as `vendor=local:snippets/minion.yaml`."""


class Vm(Model):
    """A VM, by its name. What is not declared stays as it is."""

    ensure: Literal["present", "absent"] = "present"
    """`absent` deletes the VM, if `allow_delete` names it."""
    template: Word | None = None
    """The name or id of the template to clone. Required unless the VM is absent."""
    node: NodeName | None = None
    """By default, the template's. Another needs shared storage."""
    vmid: Annotated[int, Field(ge=100, le=999_999_999)] | None = None
    """By default, the next free id."""
    full: bool | None = None
    """Copy the disks instead of linking them. By default, only with `storage`."""
    storage: Storage | None = None
    """Where a full clone's disks go."""
    pool: Word | None = None
    """The resource pool that the clone joins."""
    cores: Count | None = None
    """Cores per socket."""
    sockets: Count | None = None
    """CPU sockets."""
    memory: Annotated[int, Field(ge=16), BeforeValidator(_memory)] | None = None
    """In MiB, or with a unit: `8G`."""
    disks: dict[Disk, Annotated[str, BeforeValidator(_size)]] = {}
    """Sizes by disk, such as `scsi0: 32G`. A disk can only grow."""
    networks: Annotated[dict[Device, Annotated[str, _option("net0")]], BeforeValidator(_numbered)] = {}
    """Properties by device, such as `net0: {bridge: vmbr0, tag: 20}`, or a list. `""` removes a property."""
    cloud_init: CloudInit = CloudInit()
    tags: Annotated[list[Tag], BeforeValidator(wrap_in_list)] | None = None
    """All of the VM's tags."""
    onboot: bool | None = None
    """Start the VM when its node boots."""
    agent: bool | None = None
    """Let Proxmox talk to the QEMU guest agent."""
    started: bool = True
    """`false` shuts the VM down."""
    settings: dict[Text, Setting] = {}
    """Other options by Proxmox's names, such as `cpu: host`. A property string may be a mapping."""

    @property
    def full_clone(self) -> bool:
        return bool(self.storage) if self.full is None else self.full


class Timeouts(Model):
    """In seconds."""

    api: Seconds = 30
    """For a server that does not answer."""
    task: Seconds = 1800
    """For a clone or another task, and for another job that works on the same VM."""
    lock: Seconds = 120
    """For a VM that needs a change while it is locked, as by a backup."""
    shutdown: Seconds = 180
    """For a guest to shut down. It is never forced off."""


class ProxmoxConfig(Model):
    """A Proxmox VE cluster and its VMs."""

    url: Annotated[str, BeforeValidator(_url)]
    """Any node, such as `https://pve.example.com:8006`, with or without `/api2/json`."""
    token_id: Annotated[
        str, pattern_validator(r"(?=[!-~]+$)[^!=]+@[\w.-]+![\w.-]+", "USER@REALM!TOKEN, and no secret")
    ]
    """The API token's id, such as `salt@pve!estate`."""
    token_secret: Secret
    """Its secret."""
    ca_file: FilePath | None = None
    """A copy of the cluster's `/etc/pve/pve-root-ca.pem`. By default, the system's CAs."""
    insecure: bool = False
    """Do not verify the server's certificate."""
    timeouts: Timeouts = Timeouts()
    defaults: dict[str, Any] = {}
    """Keys that are merged under each VM. A VM drops one with `null`."""
    allow_delete: Texts = []
    """The names of the VMs that may be deleted."""
    vms: dict[Annotated[str, BeforeValidator(vm_name)], Vm] = {}
