"""The Jinja template of a plan's page. Its title must stay near the start, where ``FILE_KIND`` looks."""

TEMPLATE = """\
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
body { font: 15px/1.45 system-ui, sans-serif; max-width: 70rem; margin: 0 auto; padding: 1rem 1rem 3rem;
  overflow-wrap: anywhere }
h1 { margin: .5rem 0; font-size: 1.6rem; line-height: 1.2 } h2 { margin: 1.6rem 0 .5rem; font-size: 1.15rem }
h3 { margin: 0; font-size: 1em; display: inline } p { margin: .2rem 0; white-space: pre-wrap }
nav { display: flex; flex-wrap: wrap; gap: .3rem 1.1rem; padding: .6rem 0; background: Canvas;
  border-bottom: 1px solid #8886 }
@media (min-width: 50rem) { nav { position: sticky; top: 0 } section { scroll-margin-top: 5rem } }
summary { cursor: pointer } .names { color: var(--dim); font-weight: normal }
.block { margin: .6rem 0; border: 1px solid #8886; border-radius: 6px; overflow: hidden }
.block > header, .block > summary { padding: .35rem .7rem; background: #8882 }
.body { padding: .35rem .7rem } .body:empty { display: none }
.resource { font: 14px/1.5 ui-monospace, monospace; margin: 0 -.7rem; padding: .15rem .7rem;
  border-left: 3px solid transparent }
.resource.new { border-color: var(--green); background: #2da44e20 }
.resource.lost { border-color: var(--red); background: #e5534b20 }
.line { white-space: pre-wrap; padding-left: 2ch; text-indent: -2ch; unicode-bidi: isolate }
.indent { margin-left: 2ch } .scroll { max-height: 24rem; overflow-y: auto }
i { font-style: normal } .line > i:first-child { font-weight: bold }
.tag { border: 1px solid; border-radius: 4px; padding: 0 .3em; white-space: nowrap }
.failed, .danger, .delete, .replace { color: var(--red) } .ok, .create { color: var(--green) }
.changes, .pending, .warning, .update { color: var(--amber) }
.dim { color: var(--dim) } .plain { color: inherit }
</style>
{% macro show_value(label, separator, value) %}
{% if label or value.text %}
<div class="line"><i class="{{ value.action.value }}">{{ symbols[value.action] }}</i> {{ label }}
{{- separator if label and value.text else "" }}{{ value.text }}</div>
{% endif %}
{% for line in value.lines %}
<div class="line indent {{ line.action.value if line.action else "" }}">
{{- line.gutter }} {{ line.text }}</div>
{% endfor %}
{% endmacro %}
{% macro show_variants(attribute) %}
<details class="indent"{{ " open" if attribute.variants | length <= few else "" }}>
<summary>{{ attribute.name or "value" }}, by scope
{% if attribute.variants | length > few %}
{% set example = attribute.variants[-1].value.text | truncate(60) %}
<i class="dim">({{ attribute.variants | length }} different
{{- ", such as " ~ example if example else "" }})</i>
{% endif %}
</summary><div class="indent scroll">
{% for variant in attribute.variants %}
{{ show_value(variant.label, ": ", variant.value) -}}
{% if variant.scopes | length > few %}
<details class="indent names"><summary>names</summary>{{ variant.scopes | join(", ") }}</details>
{% endif %}
{% endfor %}
</div></details>
{% endmacro %}
{% macro show_resource(resource, section) %}
{% set action = resource.action %}
<div class="resource {{ "lost" if action.is_destructive else "new" if action.value == "create" else "" }}">
<div class="line">
{%- if action.value == "update" -%}
<i class="update">~</i> {{ resource.label }} <i class="dim">{{ section.describe(resource) }}</i>
{%- else -%}
<b class="{{ action.value }}">{{ symbols[action] }} {{ resource.label }} {{ section.describe(resource) }}</b>
{%- endif %}
{% if resource.disruptive %} <i class="tag warning">disruptive</i>{% endif %}</div>
<div class="indent">
{% for attribute in resource.attributes %}
{{ show_value(attribute.name, " = ", attribute.value) if attribute.value else show_variants(attribute) -}}
{% endfor %}
</div></div>
{% endmacro %}
{% macro show_block(block, section) %}
<div class="block"><header>
{% if block.scopes | length <= few %}
<h3>{{ block.system }}{{ ": " if block.scopes[0] else "" }}{{ block.scopes | join(", ") }}</h3>
{% else %}
<details><summary><h3>{{ block.system }}, each of {{ format_count(block.scopes | length, section.noun) }}</h3>
<i class="names">{{ block.scopes[:3] | join(", ") }}, ...</i></summary>
<div class="names scroll">{{ block.scopes | join(", ") }}</div></details>
{% endif %}
</header><div class="body">
{%- for resource in block.resources %}{{ show_resource(resource, section) }}{% endfor %}
{%- for message in block.messages %}<p>{{ message }}</p>{% endfor -%}
</div></div>
{% endmacro %}
<h1 class="{{ status }}">{{ headline }}</h1>
{% if outline.closing_count %}
<p><b>{{ outline.closing_count }}</b></p>
{% endif %}
<p>{{ summary }}</p>
<p class="dim">This page was written at {{ now }}.</p>
{% if outline.sections %}
<nav>
{% for section in outline.sections %}
<a class="{{ section.tone }}" href="#{{ section.name }}">{{ section.heading }}</a>
{% endfor %}
</nav>
{% endif %}
{% for section in outline.sections %}
<section id="{{ section.name }}">
<h2 class="{{ section.tone }}">{{ section.heading }}</h2>
{% for open_blocks, collapsed_blocks in split_blocks(section) %}
{% for block in open_blocks %}{{ show_block(block, section) }}{% endfor %}
{% if collapsed_blocks %}
<details class="block"><summary>
<b>{{ collapsed_blocks[0].system }}: more on
{{ format_count(count_scopes(collapsed_blocks), section.noun) }}</b>
{% for action, count in count_actions(collapsed_blocks).items() if count %}
<i class="tag {{ action.value }}">{{ count }} to {{ action.value }}</i>
{% endfor %}
</summary><div class="body">
{% for block in collapsed_blocks %}{{ show_block(block, section) }}{% endfor %}
</div></details>
{% endif %}
{% endfor %}
</section>
{% endfor %}
{% if outline.unchanged %}
<h2>Unchanged</h2>
{% for block in outline.unchanged %}
<details><summary>{{ block.system }}: {{ format_count(block.scopes | length, "host") }}</summary>
<div class="names scroll">{{ block.scopes | join(", ") }}</div></details>
{% endfor %}
{% endif %}
</html>
"""
