"""Runs one command of a demo, and shows it with its output."""

from __future__ import annotations

import shlex
import subprocess
import tempfile
import threading

from estate_lab import PrintLine
from estate_lab.site import Site
from saltext_estate.core.errors import EstateError


def run_and_show(
    site: Site,
    print_line: PrintLine,
    title: str,
    command: str,
    expected_status: int = 0,
    *,
    summary_only: bool = False,
) -> str:
    """
    Run a command in the site's folder, show it under ``title``, and return its stdout.

    Progress on stderr is shown as it arrives. Raises EstateError if the exit status is not the expected one.
    With ``summary_only``, a command that succeeds shows only the last paragraph of its stdout.
    """
    print_line(f"\n# {title}\n$ {command}" if title else f"\n$ {command}")
    with (
        tempfile.TemporaryFile("w+") as stdout_file,
        subprocess.Popen(
            shlex.split(command),
            cwd=site.root,
            env=site.env,
            stdout=stdout_file,
            stderr=subprocess.PIPE,
            text=True,
        ) as process,
    ):
        kill_timer = threading.Timer(900, process.kill)
        kill_timer.start()
        try:
            for line in process.stderr or ():
                # When they exit, Salt 3008's commands warn about objects that they did not close.
                if not line.startswith("unclosed "):
                    print_line(line.rstrip())
            process.wait()
        finally:
            kill_timer.cancel()
            process.kill()
        stdout_file.seek(0)
        stdout = stdout_file.read()
    status = process.returncode
    status_note = f"\n(exit code {status})" if status and status == expected_status else ""
    shown_text = stdout.rstrip()
    if summary_only and not status:
        shown_text = "...\n" + shown_text.rpartition("\n\n")[2]
    print_line(shown_text + status_note)
    if status != expected_status:
        failures = [" ".join(line.split()) for line in stdout.splitlines() if line.startswith("failed")]
        raise EstateError(" ".join([f"That command exited {status}, not {expected_status}.", *failures]))
    return stdout
