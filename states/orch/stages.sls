# salt-run state.orchestrate orch.stages
# One state for each stage, as in estate.apply. Copy this file to put your own steps between the stages.
{%- set report = salt["saltutil.runner"]("estate.stages") %}
estate-pillar:
  salt.runner:
    - name: estate.stages

{%- for name, stage in report.results.items() if report.status == "ok" %}

{{ ("estate-stage-" ~ name) | json }}:
  salt.runner:
    - name: estate.stage
    - kwarg: {{ {"stage": name} | json }}
    - parallel: true
    - require:
      - salt: estate-pillar
{%- for earlier in stage.after %}
      - salt: {{ ("estate-stage-" ~ earlier) | json }}
{%- endfor %}
{%- endfor %}

{#- A stage leaves a deletion that must follow another stage's, such as a VM's after its cluster's. #}
{%- for name, stage in report.results.items() if report.status == "ok" and stage.deletes %}

{{ ("estate-deletions-" ~ name) | json }}:
  salt.runner:
    - name: estate.stage
    - kwarg: {{ {"stage": name} | json }}
    - require:
{%- for other in report.results %}
      - salt: {{ ("estate-stage-" ~ other) | json }}
{%- endfor %}
{%- endfor %}
