"""Runs the commands that a page of the docs shows."""

import re
import subprocess

from tests.support import ROOT


def commands(page):
    """Each line of the page's ``bash`` blocks, with the exit codes that its comment allows."""
    for block in re.findall(r"^```bash\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S):
        for line in block.splitlines():
            said = re.search(r"# exits (\d)", line)
            yield line, int(said[1]) if said else 0


def file_on_page(page, file):
    """The block of the page that starts with this file's name."""
    return re.search(rf"^# {re.escape(file)}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)[1]


def run_page(page, env, folder, edit=lambda line, earlier: line):
    """Returns what each command printed. ``edit`` stands for the reader, who fills in a placeholder."""
    printed = []
    for line, status in commands(page):
        argv = ["sh", "-c", edit(line, printed)]
        done = subprocess.run(argv, env=env, cwd=folder, capture_output=True, text=True, timeout=900)
        assert done.returncode == status, f"{line}\n{done.stdout}\n{done.stderr}"
        printed.append(done.stdout)
    return printed
