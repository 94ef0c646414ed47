"""Runs one command of a demo for the reader."""

from __future__ import annotations

import shlex
import subprocess
import tempfile
import threading
from collections.abc import Callable

from estate_lab.site import Site
from saltext_estate.core.errors import EstateError


def run_and_show(site: Site, say: Callable[[str], None], title: str, command: str, status: int = 0) -> str:
    """Progress is passed on as it comes. Files that the command names are in the site's folder."""
    say(f"\n# {title}\n$ {command}" if title else f"\n$ {command}")
    with (
        tempfile.TemporaryFile("w+") as output,
        subprocess.Popen(
            shlex.split(command),
            cwd=site.root,
            env=site.env,
            stdout=output,
            stderr=subprocess.PIPE,
            text=True,
        ) as process,
    ):
        limit = threading.Timer(900, process.kill)
        limit.start()
        try:
            for line in process.stderr or ():
                # Salt 3008's own commands complain at their exit of objects that they have not closed.
                if not line.startswith("unclosed "):
                    say(line.rstrip())
            process.wait()
        finally:
            limit.cancel()
            process.kill()
        output.seek(0)
        printed = output.read()
    say(printed.rstrip() + f"\n(exit code {status})" * bool(status and process.returncode == status))
    if process.returncode != status:
        why = [" ".join(line.split()) for line in printed.splitlines() if line.startswith("failed")]
        raise EstateError(" ".join([f"That command exited {process.returncode}, not {status}.", *why]))
    return printed
