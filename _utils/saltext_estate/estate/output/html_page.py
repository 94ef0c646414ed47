"""Formats a plan as one HTML page, which has no script and loads no other file."""

from __future__ import annotations

from datetime import datetime, timezone

import jinja2

from saltext_estate.core.output import output_files
from saltext_estate.core.output.results import Report
from saltext_estate.core.output.text_table import make_printable
from saltext_estate.estate.rows import PILLAR, rows_from_results

from .grouping import LineGroup, group_lines

_SECTION_TITLES = {
    "destroy": "Destructive changes",
    "approve": "Approvals",
    "failed": "Failures",
    "waiting": "Waiting",
    "change": "Changes",
    "note": "Notes",
}
_HEADLINES_BY_STATUS = {"ok": "No changes", "changes": "Changes found", "failed": "The plan failed"}

FILE_KIND = output_files.FileKind(
    "a page that estate.plan wrote", lambda file: b"\n<title>Estate plan: " in output_files.read_head(file)
)

_TEMPLATE = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Estate plan: {{ headline }}</title>
<style>
:root { color-scheme: light dark; --red: #b3261e; --amber: #8a5a00; --green: #1b6e35; --dim: #5f6368 }
@media (prefers-color-scheme: dark) {
  :root { --red: #ff8a80; --amber: #ffc857; --green: #7bd88f; --dim: #a8adb3 }
}
body { font: 15px/1.45 system-ui, sans-serif; max-width: 90rem; margin: 0 auto; padding: 1rem 1.5rem 3rem }
h1 { margin-bottom: .2rem } h2 { margin: 2rem 0 .4rem; font-size: 1.15rem } p { margin: .2rem 0 }
nav a { margin-right: 1rem; white-space: nowrap } section { overflow-x: auto }
table { width: 100%; min-width: 44rem; border-collapse: collapse; table-layout: fixed }
th, td { padding: .25rem .75rem .25rem 0; text-align: left; vertical-align: top; overflow-wrap: anywhere }
thead th, .dim { color: var(--dim) } thead th { font-weight: normal } tbody { border-top: 1px solid #8886 }
td { font: 13px/1.65 ui-monospace, monospace; white-space: pre-wrap; unicode-bidi: isolate }
.system { width: 8rem } .host { width: 11rem } .value { width: 18% } td span { display: inline-block }
.failed, .destroy { color: var(--red) } .approve, .changes { color: var(--amber) } .ok { color: var(--green) }
</style>
<h1 class="{{ report.status }}">{{ headline }}</h1>
<p>{{ report.summary | printable }}</p>
<p class="dim">Estate plan of {{ now }}</p>
<nav>
{%- for kind, groups in sections.items() %}
<a href="#{{ kind }}">{{ titles[kind] }} ({{ groups | map(attribute="lines") | map("length") | sum }})</a>
{%- endfor %}
</nav>
{%- for kind, groups in sections.items() %}
{%- set has_values = kind in ("destroy", "change") %}
<section id="{{ kind }}">
<h2 class="{{ kind }}">{{ titles[kind] }}</h2>
<table>
<thead><tr><th class="system">System<th class="host">Host<th>What
{%- if has_values %}<th class="value">Old<th class="value">New{% endif %}</tr></thead>
{%- for group in groups %}
<tbody>
{%- for line in group.lines %}
<tr>
{%- if loop.first -%}
<th rowspan="{{ loop.length }}" scope="rowgroup">{{ group.system | printable }}</th>
<td rowspan="{{ loop.length }}">
{%- for host in group.hosts %}<span>{{ host | printable }}</span> {% endfor %}</td>
{%- endif -%}
<td>{{ line.text | printable }}</td>
{%- for value in line.values or () %}
{%- if value is none %}<td class="dim">none</td>{% else %}<td>{{ value | printable }}</td>{% endif %}
{%- endfor -%}
</tr>
{%- endfor %}
</tbody>
{%- endfor %}
</table>
</section>
{%- endfor %}
{%- if unchanged_hosts %}
<h2>Unchanged</h2>
{%- for system, hosts in unchanged_hosts.items() %}
<details><summary>{{ system | printable }} ({{ hosts | length }})</summary>
{{ hosts | join(", ") | printable }}</details>
{%- endfor %}
{%- endif %}
</html>
"""


def _make_lines_printable(text: str) -> str:
    return "\n".join(map(make_printable, text.expandtabs().split("\n")))


def render(report: Report) -> str:
    """Return the page for a plan's report. All text from pillar and from hosts is escaped."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["printable"] = _make_lines_printable
    sections: dict[str, list[LineGroup]] = {}
    for group in group_lines(report.results):
        sections.setdefault(group.kind, []).append(group)
    unchanged_hosts: dict[str, list[str]] = {}  # by system
    for row in rows_from_results(report.results):
        if row.status == "unchanged" and row.system != PILLAR:
            unchanged_hosts.setdefault(row.system, []).append(row.host)
    return environment.from_string(_TEMPLATE).render(
        report=report,
        headline=_HEADLINES_BY_STATUS[report.status],
        now=f"{datetime.now(timezone.utc):%Y-%m-%d %H:%M} UTC",
        titles=_SECTION_TITLES,
        sections=sections,
        unchanged_hosts=unchanged_hosts,
    )
