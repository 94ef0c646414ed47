"""Runs one command of a demo for the reader."""

from __future__ import annotations

import shlex
from collections.abc import Callable

from saltext_estate.core.errors import EstateError

from ..site import Site


def show(site: Site, say: Callable[[str], None], title: str, command: str, status: int = 0) -> str:
    say(f"\n# {title}\n$ {command}" if title else f"\n$ {command}")
    done = site.run(*shlex.split(command), timeout=900)
    # Salt 3008's own commands complain at their exit of objects that they have not closed.
    progress = [line for line in done.stderr.splitlines() if not line.startswith("unclosed ")]
    say("\n".join([*progress, done.stdout]).rstrip() + f"\n(exit code {status})" * bool(status))
    if done.returncode != status:
        raise EstateError(f"That command exited {done.returncode}.")
    return done.stdout
