"""
What the master sends with each job of a stage, and how a minion or a gateway honours it.

The terms hold the host's share of a saved plan, if one is being applied. In a dry run they also ask the host
to prove that it has the master's pillar. That proof is a digest, which is sealed, since pillar holds secrets.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from saltext_estate.core.plan import context, fingerprints
from saltext_estate.core.plan.context import Allowed, PlanContext
from saltext_estate.core.runtime import sealing
from saltext_estate.core.runtime.pillar_loader import Pillar

from .base import Provider

Terms = Mapping[str, Any]

PROOF_KEY = "pillar_proof"  # in a job's return
OTHER_PILLAR = (
    "Its pillar is not the one that this plan is made from, so it was not planned. The runner may have "
    "another master configuration, the master's copy of its grains or pillar may be out of date, or a value "
    "may differ at each render."
)

_PURPOSE = "digest of pillar"


def build(
    allowed: Allowed | None,
    inbox: sealing.SealedInbox | None,
    *,
    lists_removals: bool = False,
    is_applying: bool = False,
    pillarenv: str | None = None,
) -> dict[str, Any]:
    """
    Return the terms for one host. With an ``inbox``, they ask for a proof of its pillar.

    The other arguments are fields of ``PlanContext``.
    """
    return {
        "allowed": None if allowed is None else allowed.to_wire(),
        "public_key": inbox.public_key if inbox else None,
        "lists_removals": lists_removals,
        "is_applying": is_applying,
        "pillarenv": pillarenv,
    }


def accept(terms: Terms, cachedir: str | Path) -> AbstractContextManager[None]:
    """Return a block in which each ``Recorder`` makes fingerprints, and is limited by the terms."""
    allowed = None if terms["allowed"] is None else Allowed.from_wire(terms["allowed"])
    key = fingerprints.load_or_create_key(cachedir)
    return context.activate(
        PlanContext(key, allowed, terms["lists_removals"], terms["is_applying"], terms["pillarenv"])
    )


def _digest(provider: Provider, pillar: Pillar) -> str:
    return fingerprints.keyed_digest(b"", {key: pillar.get(key) for key in provider.models})


def prove_pillar(terms: Terms, provider: Provider, get_pillar: Callable[[], Pillar]) -> dict[str, str]:
    """Return the key to add to a job's return, if the terms ask for a proof."""
    if not terms["public_key"]:
        return {}
    return {PROOF_KEY: sealing.seal(terms["public_key"], _digest(provider, get_pillar()), _PURPOSE)}


def is_proven(
    response: Mapping[str, Any], inbox: sealing.SealedInbox, provider: Provider, pillar: Pillar
) -> bool:
    """Return whether a job's return proves that the host has the same keys of this system as ``pillar``."""
    return inbox.unseal(response.get(PROOF_KEY, ""), _PURPOSE) == _digest(provider, pillar)
