include:
  - .licenses
{%- if salt["pillar.get"]("nodegrid:firmware") %}
  - .firmware
{%- endif %}

# Some settings, such as enable_docker, are refused without their licence.
nodegrid-settings:
  nodegrid.configured:
    - require:
      - nodegrid: nodegrid-licenses
