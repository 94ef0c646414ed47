{%- set systems = salt["estate.systems"]() %}
{%- if systems %}
include: {{ systems | json }}
{%- else %}
estate-nothing-declared:
  test.succeed_without_changes:
    - comment: This minion's pillar declares no system of saltext-estate.
{%- endif %}
