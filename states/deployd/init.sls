include:
  - .package
{%- if salt["deployd.settings"]().active %}
  - .config
  - .service
{%- endif %}
