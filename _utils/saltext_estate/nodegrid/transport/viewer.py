"""Pages through the CLI's full-screen viewer. How it shows its end is unknown, so any likely way counts."""

from __future__ import annotations

from saltext_estate.core.waiting import Deadline
from saltext_estate.nodegrid.errors import PromptTimeoutError

from .foreground import ForegroundCommand
from .prompts import PAGER_PROMPT, VIEWER_PROMPT
from .session import Session

_SILENCE = 1.0  # seconds
_QUIET = 0.05  # after a page that looks like the last, in case the log itself held the viewer's prompt
_MOST_REPEATS = 20  # of one page. A log can repeat itself, but a viewer at its end does so forever.


def read_viewer(session: Session, command: str) -> str:
    """Run ``command``, and return all of the text that it shows in a viewer, in the pager or at once."""
    viewer = ForegroundCommand(session, command, _SILENCE)
    try:
        return _read_pages(session, viewer)
    except BaseException:
        session.close()
        raise


def _read_pages(session: Session, viewer: ForegroundCommand) -> str:
    deadline = Deadline(session.config.timeouts.settings)
    pages: list[str] = []
    repeats = 0
    while deadline.remaining:
        prompt = _wait_for_page(session, viewer)
        page = viewer.take()
        if viewer.has_ended:
            pages.append(page)
            break
        page = page.rstrip().removesuffix(prompt).rstrip(" ")
        repeats = repeats + 1 if page in pages[-1:] else 0
        pages.append(page)
        if prompt == PAGER_PROMPT:
            viewer.send("\r")
            continue
        if repeats == _MOST_REPEATS:
            del pages[-repeats:]
            break
        if not page and not viewer.receive(_QUIET + viewer.round_trip):
            break
        viewer.send(" ")
        if not viewer.tail and not viewer.receive(3 * viewer.silence):
            break
    else:
        raise PromptTimeoutError(f"{session.endpoint}: the log has not ended after {deadline.seconds:g} s.")
    viewer.finish("q")
    return "".join(pages)


def _wait_for_page(session: Session, viewer: ForegroundCommand) -> str:
    """Return the prompt at which the output stops, or "" if the command ends or only rings the bell."""
    seconds = session.config.timeouts.command
    while not viewer.has_ended:
        last_line = viewer.tail.rpartition("\n")[2].strip()
        if last_line.endswith(VIEWER_PROMPT) or last_line == PAGER_PROMPT:
            return PAGER_PROMPT if last_line == PAGER_PROMPT else VIEWER_PROMPT
        is_bell = not viewer.tail and viewer.raw_output == "\a"
        if not viewer.receive(viewer.silence if is_bell else seconds):
            if is_bell:
                break
            raise PromptTimeoutError(f"{session.endpoint}: the log stopped for {seconds:g} s before its end.")
    return ""
