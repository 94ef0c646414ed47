# Ensures each Infralib account's backend, applies its steps, and sets its update schedule.
include:
  - .schedule

{%- for account in salt["infralib.settings"]().accounts %}
{%- set label = "infralib" ~ ("-" ~ account.name if account.name else "") %}

{{ (label ~ "-backend") | json }}:
  infralib.backend:
    - account: {{ account.name | json }}
{%- if account.get("schedule") %}
    - require_in:
      - schedule: {{ (label ~ "-update") | json }}
{%- endif %}

{{ (label ~ "-steps") | json }}:
  infralib.applied:
    - account: {{ account.name | json }}
    - require:
      - infralib: {{ (label ~ "-backend") | json }}
{% endfor %}
