{%- for account in salt["infralib.settings"]().accounts %}
{%- set label = "infralib" ~ ("-" ~ account.name if account.name else "") %}

{{ (label ~ "-backend") | json }}:
  infralib.backend:
    - account: {{ account.name | json }}

{{ (label ~ "-steps") | json }}:
  infralib.applied:
    - account: {{ account.name | json }}
    - require:
      - infralib: {{ (label ~ "-backend") | json }}

{%- if "schedule" in account %}

{{ (label ~ "-update") | json }}:
{%- if account.schedule %}
  schedule.present:
    - function: infralib.update
    - job_kwargs: {{ {"account": account.name} | json }}
{%- for key, value in account.schedule.items() %}
    - {{ key }}: {{ value | json }}
{%- endfor %}
    - require:
      - infralib: {{ (label ~ "-backend") | json }}
{%- else %}
  schedule.absent: []
{%- endif %}
{%- endif %}
{% endfor %}
