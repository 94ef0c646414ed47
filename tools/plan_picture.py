"""Draws the README's picture from what a real ``estate.plan`` prints in the lab. It takes a minute or two."""

from __future__ import annotations

import io
import re
import tempfile
from pathlib import Path

from rich.console import Console
from rich.text import Text

from estate_lab.systems import estate
from saltext_estate.core.output.results import EXIT_CODES

PICTURE = Path(__file__).parent.parent / "docs/plan.svg"

_COMMAND = "salt-run estate.plan"
_WIDTH = 100  # columns


def _plan_after_edits(lab: estate.Lab) -> str:
    """Build the estate, edit the pillar of two systems, and return the plan in colour."""
    site = lab.site
    site.run("salt-run", "estate.apply").check_returncode()
    clock = {"/settings/date_and_time": {"zone": "europe|paris"}}
    site.merge_pillar("con-2", {"nodegrid": {"settings": clock}})
    config = lab.infralib.config
    config.write_text(config.read_text().replace("replicas: 2", "replicas: 1"))
    plan = site.run(*_COMMAND.split(), "--force-color")
    if plan.returncode != EXIT_CODES["changes"]:
        raise RuntimeError(plan.stdout)
    return plan.stdout


def main() -> None:
    """Write the picture."""
    with tempfile.TemporaryDirectory() as folder, estate.running(Path(folder), print) as lab:
        output = _plan_after_edits(lab)
    console = Console(file=io.StringIO(), record=True, width=_WIDTH)
    console.print(Text.from_ansi(f"$ {_COMMAND}\n{output.rstrip()}"))
    svg = console.export_svg(title="", unique_id="plan")
    PICTURE.write_text(re.sub(r"\s*@font-face \{.*?\}", "", svg, flags=re.DOTALL))  # they load from the web


if __name__ == "__main__":
    main()
