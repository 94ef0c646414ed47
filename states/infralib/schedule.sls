{#- Sets or removes each account's update schedule. An account whose pillar is invalid is skipped. #}
{%- for account in salt["infralib.settings"]().accounts if "schedule" in account %}

{{ ("infralib" ~ ("-" ~ account.name if account.name else "") ~ "-update") | json }}:
{%- if account.schedule %}
  schedule.present:
    - function: infralib.update
    - job_kwargs: {{ {"account": account.name} | json }}
{%- for key, value in account.schedule.items() %}
    - {{ key }}: {{ value | json }}
{%- endfor %}
{%- else %}
  schedule.absent: []
{%- endif %}
{% endfor %}
