"""The minion's side of ``estate.forget``."""

from __future__ import annotations

from collections.abc import Collection

from saltext_estate.core.plan import removals
from saltext_estate.core.plan.changes import Address
from saltext_estate.core.plan.ownership import OwnershipRecord
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.k8s_bringup.cluster import nodes
from saltext_estate.k8s_bringup.host.context import Host

from . import objects


def _find_matches(recorder: Recorder, record: OwnershipRecord, patterns: Collection[str]) -> list[Address]:
    addresses = [Address(recorder.system, recorder.scope, *key) for key in record.entries]
    return [address for address in addresses if removals.matches(address, patterns)]


def forget_on_host(host: Host, recorder: Recorder, patterns: Collection[str]) -> None:
    """Drop what ``patterns`` match from this host's record."""
    record = host.open_ownership(recorder.dry_run)
    if not recorder.dry_run:
        objects.keep_fields(host, record, _find_matches(recorder, record, patterns))
    removals.forget(recorder, record, patterns)


def forget_node(host: Host, recorder: Recorder, patterns: Collection[str]) -> None:
    """Drop the node of the worker that is the recorder's scope from the controller's record, on a match."""
    record = host.open_ownership(recorder.dry_run)
    addresses = [
        str(address)
        for address in _find_matches(recorder, record, patterns)
        if address.kind == nodes.KIND
        and record.entries[nodes.KIND, address.name].details["worker"] == recorder.scope
    ]
    removals.forget(recorder, record, addresses)
