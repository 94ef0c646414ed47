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

# It does not require the package, so that a failed download leaves the running agent its identity.
deployd-acl:
  deployd.identity_readable:
    - require:
      - deployd: deployd-enrolled

{%- if not deployd.held %}

deployd-config:
  file.managed:
{%- if deployd.config_template %}
    - source: {{ deployd.config_template | json }}
    - template: jinja
    - context:
        config: {{ deployd.config | json }}
{%- else %}
    - contents: {{ deployd.config_text | json }}
{%- endif %}
    - name: {{ deployd.config_file | json }}
    - user: root
    - group: {{ deployd.group | json }}
    - mode: "0640"
    - makedirs: true
    - dir_mode: "0750"
    - require:
      - deployd: deployd-package

{%- if deployd.bao_ca_pem %}

deployd-ca:
  file.managed:
    - name: {{ deployd.ca_file | json }}
    - contents: {{ deployd.bao_ca_pem | json }}
    - mode: "0644"
    - makedirs: true
    - require:
      - file: deployd-config
{%- endif %}

{%- for name, unit in deployd.unit_files.items() %}

deployd-{{ name }}-file:
{%- if unit.text %}
  file.managed:
    - contents: {{ unit.text | json }}
    - mode: "0644"
    - makedirs: true
{%- else %}
  file.absent:
{%- endif %}
    - name: {{ unit.path | json }}
    - require:
      - deployd: deployd-package
{%- endfor %}
{%- endif %}
