{%- set systems = salt["estate.systems"]() %}
{%- set errors = pillar.get("estate_errors", {}) %}
{%- if systems %}
include: {{ systems | json }}
{%- endif %}

{#- A mistyped top-level key includes no formula, so nothing else would report its error. #}
{%- if errors %}
estate-pillar-checked:
  test.fail_without_changes:
    - name: {{ errors.items() | map("join", ": ") | join("\n") | json }}
    - comment: Correct these pillar keys.
{%- elif not systems %}
estate-nothing-declared:
  test.succeed_without_changes:
    - comment: This minion's pillar declares no system of saltext-estate.
{%- endif %}
