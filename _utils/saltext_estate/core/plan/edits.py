"""Makes changes, or in a dry run only notes them, so that both take one road."""

from __future__ import annotations

import stat
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.config.secrets import MASK
from saltext_estate.core.errors import EstateError, describe_os_error
from saltext_estate.core.host import file_io
from saltext_estate.core.output.results import Outcome, build_outcome
from saltext_estate.core.plan.changes import describe_change


@dataclass
class Edits:
    test: bool
    changes: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def do(self, what: str, old: Any, new: Any, action: Callable[[], object] | None = None) -> None:
        """The change counts only once ``action`` has succeeded."""
        if action and not self.test:
            action()
        self.changes[what] = describe_change(old, new)

    def file(
        self,
        path: Path,
        content: str | bytes | None,
        mode: int | None = None,
        *,
        owner: tuple[int, int] | None = None,
        show: bool = True,
    ) -> bool:
        """
        Whether it changes. ``None`` removes the file. Without ``mode`` or ``owner`` it keeps its own.

        A link stays a link. Only the lines that differ are reported, and none without ``show``.
        """
        new = content.encode(errors="surrogateescape") if isinstance(content, str) else content
        old, found = (path.read_bytes(), path.stat()) if path.exists() else (None, None)
        if new is None:
            if old is not None:
                self.do(str(path), _only_in(old, b"", show), None, path.unlink)
            return old is not None
        before = (stat.S_IMODE(found.st_mode), (found.st_uid, found.st_gid)) if found else (0o644, None)
        after = (before[0] if mode is None else mode, owner or before[1])
        if (old, before) == (new, after):
            return False
        shown: list[str | None]
        if old == new:
            shown = [f"{bits:04o} {ids[0]}:{ids[1]}" for bits, ids in (before, after) if ids]
        else:
            shown = [None if old is None else _only_in(old, new, show), _only_in(new, old or b"", show)]
        self.do(str(path), shown[0], shown[1], lambda: file_io.rewrite_system_file(path, new, *after))
        return True


def _only_in(this: bytes, other: bytes, show: bool) -> str:
    others = set(other.splitlines())
    lines = b"\n".join(line for line in this.splitlines() if line not in others)
    return lines.decode(errors="replace") if show else MASK


def text_of(path: Path) -> str:
    """A missing file is empty. Bytes that are not UTF-8 survive the way back through ``Edits.file``."""
    return path.read_bytes().decode(errors="surrogateescape") if path.exists() else ""


def appended(text: str, lines: str) -> str:
    """The last line of ``text`` may lack its end."""
    return f"{text}\n{lines}" if text and not text.endswith("\n") else text + lines


def converge(step: Callable[[Edits], str | None], test: bool) -> Outcome:
    """``step`` may return a comment. If it fails, the error carries what it had changed by then."""
    edits = Edits(test)
    try:
        comment = step(edits)
    except EstateError as err:
        raise EstateError(str(err), changes=edits.changes | err.changes) from None
    except OSError as err:
        raise EstateError(describe_os_error(err), changes=edits.changes) from None
    done = f"{'Would change' if test else 'Changed'} {format_names(list(edits.changes))}."
    return build_outcome(
        comment or (done if edits.changes else "Already as declared."), edits.changes, *edits.warnings
    )
