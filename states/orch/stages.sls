# salt-run state.orchestrate orch.stages
# A state for each stage, as in estate.apply. Copy it to put steps of your own between them.
{%- set found = salt["saltutil.runner"]("estate.stages") %}
estate-pillar:
  salt.runner:
    - name: estate.stages

{%- for name, stage in found.results.items() if found.status == "ok" %}

{{ ("estate-stage-" ~ name) | json }}:
  salt.runner:
    - name: estate.stage
    - kwarg: {{ {"stage": name} | json }}
    - parallel: true
    - require:
      - salt: estate-pillar
{%- for other in stage.after %}
      - salt: {{ ("estate-stage-" ~ other) | json }}
{%- endfor %}
{%- endfor %}
