{%- set deployd = salt["deployd.settings"]() %}
include:
  - .config

{%- if not deployd.held %}

deployd-leftovers:
  deployd.leftovers_removed:
    - require:
      - deployd: deployd-package
      - sls: deployd.config
    - watch_in:
      - deployd: deployd-tick

deployd-proxy:
{%- if deployd.proxy %}
  service.running:
    - name: {{ deployd.proxy_unit | json }}
    - enable: true
    # A former proxy unit may hold the port.
    - require:
      - deployd: deployd-leftovers
    - watch:
      - deployd: deployd-package
      - sls: deployd.config
{%- else %}
  service.dead:
    - name: {{ deployd.proxy_unit | json }}
    - enable: false
{%- if opts.get("test") %}
    # In a dry run, service.dead counts a unit that does not exist as a change. Other runs do without
    # the check, because onlyif makes Salt load every module in search of service.mod_run_check.
    - onlyif: {{ "systemctl is-active {0} || systemctl is-enabled {0}".format(deployd.proxy_unit) | json }}
{%- endif %}
    - require:
      - deployd: deployd-package
    # Disable the unit before its file is removed, since that is impossible afterwards.
    - require_in:
{%- for name, unit in deployd.unit_files.items() if not unit.present %}
      - deployd: deployd-{{ name }}-file
{%- else %} []
{%- endfor %}
{%- endif %}
    - watch_in:
      - deployd: deployd-tick
{%- endif %}

deployd-record:
  deployd.recorded:
    - require:
      - deployd: deployd-package
      - sls: deployd.config
{%- if not deployd.held %}
      - service: deployd-proxy
{%- endif %}

deployd-grant:
  deployd.granted:
    - require:
      - deployd: deployd-package
      - sls: deployd.config

deployd-timer:
  service.running:
    - name: {{ deployd.timer_unit | json }}
    - enable: true
    - require:
      - deployd: deployd-grant
    - watch:
      - deployd: deployd-package
{%- if "interval" in deployd.unit_files and not deployd.held %}
      - deployd: deployd-interval-file
{%- endif %}

deployd-tick:
  deployd.ticked:
    - watch:
      - deployd: deployd-package
      - sls: deployd.config
      - deployd: deployd-grant
      - service: deployd-timer

deployd-health:
  deployd.healthy:
    - require:
      - deployd: deployd-tick

{%- if not deployd.held %}

deployd-leftovers-final:
  deployd.leftovers_removed:
    - final: true
    - require:
      - deployd: deployd-tick
{%- endif %}
