"""A plan as one HTML file, which has no script and loads nothing."""

from __future__ import annotations

from datetime import datetime, timezone

import jinja2

from saltext_estate.core.output import output_files
from saltext_estate.core.output.results import Report
from saltext_estate.core.output.text_table import make_printable
from saltext_estate.estate import rows

from .grouping import groups

_TITLES = {
    "destroy": "Destructive changes",
    "approve": "Approvals",
    "failed": "Failures",
    "waiting": "Waiting",
    "change": "Changes",
    "note": "Notes",
}
_HEADLINES = {"ok": "No changes", "changes": "Changes found", "failed": "The plan failed"}

KIND = output_files.FileKind(
    "a page that estate.plan wrote", lambda file: b"\n<title>Estate plan: " in output_files.read_head(file)
)

_PAGE = """\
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
<p>{{ report.summary | text }}</p>
<p class="dim">Estate plan of {{ now }}</p>
<nav>
{%- for kind, own in sections.items() %}
<a href="#{{ kind }}">{{ titles[kind] }} ({{ own | map(attribute="lines") | map("length") | sum }})</a>
{%- endfor %}
</nav>
{%- for kind, own in sections.items() %}
{%- set compares = kind in ("destroy", "change") %}
<section id="{{ kind }}">
<h2 class="{{ kind }}">{{ titles[kind] }}</h2>
<table>
<thead><tr><th class="system">System<th class="host">Host<th>What
{%- if compares %}<th class="value">Old<th class="value">New{% endif %}</tr></thead>
{%- for group in own %}
<tbody>
{%- for line in group.lines %}
<tr>
{%- if loop.first -%}
<th rowspan="{{ loop.length }}" scope="rowgroup">{{ group.system | text }}</th>
<td rowspan="{{ loop.length }}">
{%- for host in group.hosts %}<span>{{ host | text }}</span> {% endfor %}</td>
{%- endif -%}
<td>{{ line.what | text }}</td>
{%- for value in line.values or () %}
{%- if value is none %}<td class="dim">none</td>{% else %}<td>{{ value | text }}</td>{% endif %}
{%- endfor -%}
</tr>
{%- endfor %}
</tbody>
{%- endfor %}
</table>
</section>
{%- endfor %}
{%- if clean %}
<h2>Unchanged</h2>
{%- for system, hosts in clean.items() %}
<details><summary>{{ system | text }} ({{ hosts | length }})</summary>
{{ hosts | join(", ") | text }}</details>
{%- endfor %}
{%- endif %}
</html>
"""


def render(report: Report) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["text"] = lambda text: "\n".join(map(make_printable, text.expandtabs().split("\n")))
    sections: dict[str, list[object]] = {}
    for group in groups(report.results):
        sections.setdefault(group.kind, []).append(group)
    clean: dict[str, list[str]] = {}
    for row in rows.rows_from_results(report.results):
        if row.status == "unchanged" and row.system != rows.PILLAR:
            clean.setdefault(row.system, []).append(row.host)
    return environment.from_string(_PAGE).render(
        report=report,
        headline=_HEADLINES[report.status],
        now=f"{datetime.now(timezone.utc):%Y-%m-%d %H:%M} UTC",
        titles=_TITLES,
        sections=sections,
        clean=clean,
    )
