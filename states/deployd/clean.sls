{%- set deployd = salt["deployd.settings"]() %}
{%- if deployd.valid %}
deployd-timer-stopped:
  service.dead:
    - name: {{ deployd.timer_unit | json }}
    - enable: false

deployd-proxy-stopped:
  service.dead:
    - name: {{ deployd.proxy_unit | json }}
    - enable: false

# Before the package, whose removal may take the user away.
deployd-acl-removed:
  deployd.identity_revoked:
    - require:
      - service: deployd-timer-stopped
      - service: deployd-proxy-stopped

{%- set paths = [deployd.grant_file, deployd.ca_file, deployd.config_file] %}
{%- set paths = paths + deployd.unit_files.values() | map(attribute="path") | list %}

deployd-files-removed:
  file.absent:
    - names: {{ (paths + ([deployd.data_dir] if deployd.purge_data else [])) | json }}
    - require:
      - deployd: deployd-package-removed
{%- endif %}

# With bad pillar this is the only state, and it says what is wrong.
deployd-package-removed:
  deployd.removed:
    - require: {{ ([{"deployd": "deployd-acl-removed"}] if deployd.valid else []) | json }}
