{%- set deployd = salt["deployd.settings"]() %}
{%- if deployd.valid %}
{%- for name, unit in (("timer", deployd.timer_unit), ("proxy", deployd.proxy_unit)) %}

deployd-{{ name }}-stopped:
  service.dead:
    - name: {{ unit | json }}
    - enable: false
    # In a dry run, service.dead counts a unit that does not exist as a change.
    - onlyif: {{ "systemctl is-active {0} || systemctl is-enabled {0}".format(unit) | json }}
{%- endfor %}

# This comes before the package is removed, since that may delete the agent's user.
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
