"""
Finds out why a pillar file failed to render, as far as that can be said without quoting the file.

Salt writes the reason only to its log, because it may quote a secret. A wrong encoding or the number of a
broken line is no secret.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from saltext_estate.core.errors import InputError
from saltext_estate.core.host import file_io

from . import safe_yaml


def explain_render_error(salt_error: str, opts: Mapping[str, Any]) -> str:
    """Return a sentence to append to one of the ``_errors`` in a pillar, or nothing if no cause is found."""
    failure = re.match(r"Rendering SLS '([^']+)' failed", salt_error)
    if not failure:
        return ""
    sls_path = failure[1].replace(".", "/")
    roots = [root for env_roots in opts.get("pillar_roots", {}).values() for root in env_roots]
    for path in (Path(root, sls_path + ending) for root in roots for ending in (".sls", "/init.sls")):
        try:
            text = file_io.read_utf8(path, str(path))
        except OSError:
            continue
        except InputError as error:
            return f" {error}"
        for number, line in enumerate(text.split("\n"), 1):
            problem = safe_yaml.describe_invisible_problem(line)
            if problem:
                return f" It may be {path}, line {number}: {problem}."
        error_line = _find_syntax_error_line(text)
        if error_line:
            advice = "Check the indentation and quotes up to there."
            return f" {path}, line {error_line}: not valid YAML. {advice}"
    return ""


def _find_syntax_error_line(text: str) -> int | None:
    """Return the number of the line at which YAML fails, unless the file uses Jinja or another renderer."""
    if re.search(r"\{[{%#]|\A#!(?!(jinja *\| *)?yaml\b)", text):
        return None
    try:
        yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        return error.problem_mark.line + 1 if error.problem_mark else None
    except (yaml.YAMLError, RecursionError):
        pass
    return None
