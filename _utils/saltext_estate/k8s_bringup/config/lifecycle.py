"""The models of the keys that keep a cluster available: its load balancer and its snapshots."""

from __future__ import annotations

from ipaddress import ip_address
from typing import Annotated

from pydantic import BeforeValidator, Field, model_validator

from saltext_estate.core.config.validation import Model, reject_boolean, wrap_in_list

from .fields import Address

_NotBoolean = BeforeValidator(reject_boolean)


class LoadBalancer(Model):
    """A floating address for the API, which keepalived and haproxy keep on the controllers."""

    address: Address
    """An unused address in the controllers' subnet. It becomes the control plane endpoint."""
    backends: Annotated[list[Address], Field(min_length=1), BeforeValidator(wrap_in_list)]
    """Each controller's own address."""
    port: Annotated[int, Field(ge=1, le=65535), _NotBoolean] = 8443
    """The port that haproxy listens on. It cannot be the API server's own."""
    router_id: Annotated[int, Field(ge=1, le=255), _NotBoolean] = 51
    """The VRRP router id, which no other group on this network may have."""

    @model_validator(mode="after")
    def _check_addresses(self) -> LoadBalancer:
        addresses = [self.address, *self.backends]
        if len(set(addresses)) < len(addresses):
            raise ValueError("address and backends must all differ.")
        if len({ip_address(address).version for address in addresses}) > 1:
            raise ValueError("address and backends must have the same IP version.")
        return self


class Snapshots(Model):
    """Scheduled snapshots of etcd and the PKI, which each controller keeps in its `state_dir`."""

    hours: Annotated[float, Field(ge=1), _NotBoolean] = 12
    """The time between two snapshots."""
    keep: Annotated[int, Field(ge=1), _NotBoolean] = 14
    """How many scheduled snapshots each controller keeps. No other snapshot is ever deleted."""
