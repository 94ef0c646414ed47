{#- Sets or removes each account's update schedule. An account whose pillar is invalid is skipped. #}
{%- for account in salt["infralib.settings"]().accounts if "schedule" in account or "error" in account %}

{{ ("infralib" ~ ("-" ~ account.name if account.name else "") ~ "-update") | json }}:
{%- if "error" in account %}
  test.fail_without_changes:
    - name: {{ account.error | json }}
    - comment: {{ account.error | json }}
{%- elif account.schedule %}
  schedule.present:
{%- for key, value in account.schedule.items() %}
    - {{ key }}: {{ value | json }}
{%- endfor %}
{%- else %}
  schedule.absent: []
{%- endif %}
{% endfor %}
