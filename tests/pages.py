"""Runs the commands that a page of the docs shows."""

import re
import subprocess

from tests.support import ROOT


def commands(page):
    """Yield each line of the page's ``bash`` blocks with its exit code: 0, or N after ``# exits N``."""
    for block in re.findall(r"^```bash\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S):
        for line in block.splitlines():
            exit_comment = re.search(r"# exits (\d)", line)
            yield line, int(exit_comment[1]) if exit_comment else 0


def file_on_page(page, file):
    """Return the code block of the page whose first line is a comment with the name ``file``."""
    return re.search(rf"^# {re.escape(file)}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)[1]


def run_page(page, env, folder, edit=lambda line, outputs: line):
    """
    Run the page's commands in order, check their exit codes, and return the output of each.

    ``edit`` gets a line and the outputs so far, and fills in placeholders as a reader would.
    """
    outputs = []
    for line, exit_code in commands(page):
        argv = ["sh", "-c", edit(line, outputs)]
        process = subprocess.run(argv, env=env, cwd=folder, capture_output=True, text=True, timeout=900)
        assert process.returncode == exit_code, f"{line}\n{process.stdout}\n{process.stderr}"
        outputs.append(process.stdout)
    return outputs
