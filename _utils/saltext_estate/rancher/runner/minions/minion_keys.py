"""Reads and deletes the keys that the master has of one minion id."""

from __future__ import annotations

import glob
from collections.abc import Mapping
from typing import Any

import salt.key


def read(opts: Mapping[str, Any], minion: str) -> dict[str, Any]:
    """Return the minion's keys by their state, such as ``minions`` for the accepted one."""
    with salt.key.get_key(dict(opts)) as keys:
        keys_by_state = keys.key_str(glob.escape(minion))
    return {state: keys[minion] for state, keys in keys_by_state.items() if minion in keys}


def delete(opts: Mapping[str, Any], minion: str) -> None:
    """Delete the minion's keys in every state. Its host must be off, or it sends its key again."""
    states = read(opts, minion)
    if states:
        with salt.key.get_key(dict(opts)) as keys:
            keys.delete_key(match_dict={state: [minion] for state in states})
