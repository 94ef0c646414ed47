{#- One state for each step that this host needs. Each requires the one before it. #}
{%- for step in salt["k8s_bringup.steps"]() %}
k8s-bringup-{{ step | replace("_", "-") }}:
  k8s_bringup.{{ step }}:
{%- if loop.first %} []
{%- else %}
    - require:
      - k8s_bringup: k8s-bringup-{{ loop.previtem | replace("_", "-") }}
{%- endif %}
{% endfor %}
