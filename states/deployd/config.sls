{%- set deployd = salt["deployd.settings"]() %}
include:
  - .package

{%- if deployd.needs_acl %}

deployd-acl-tools:
  pkg.installed:
    - name: acl
    - require:
      - deployd: deployd-enrolled
    - require_in:
      - deployd: deployd-acl
{%- endif %}

# This does not require the package, so the running agent can read its identity even if a download fails.
deployd-acl:
  deployd.identity_readable:
    - require:
      - deployd: deployd-enrolled

{%- if not deployd.held %}

deployd-config:
  deployd.written:
    - name: config
    - require:
      - deployd: deployd-package

{%- if deployd.bao_ca_pem %}

deployd-ca:
  deployd.written:
    - name: ca
    - require:
      - deployd: deployd-config
{%- endif %}

{%- for name in deployd.unit_files %}

deployd-{{ name }}-file:
  deployd.written:
    - name: {{ name | json }}
    - require:
      - deployd: deployd-package
{%- endfor %}
{%- endif %}
