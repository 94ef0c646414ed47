{%- set deployd = salt["deployd.settings"]() %}
deployd-enrolled:
  deployd.enrolled: []

{%- if deployd.active %}

deployd-ownership:
  deployd.tracked:
    - require:
      - deployd: deployd-enrolled
    - require_in:
      - deployd: deployd-package
{%- endif %}

{%- if deployd.active and deployd.create_user %}

deployd-user:
  group.present:
    - name: {{ deployd.group | json }}
    - system: true
    - require:
      - deployd: deployd-ownership
  user.present:
    - name: {{ deployd.user | json }}
    - gid: {{ deployd.group | json }}
    - system: true
    - createhome: false
    - shell: /usr/sbin/nologin
    - remove_groups: false
    - require:
      - group: deployd-user
    - require_in:
      - deployd: deployd-package
{%- endif %}

deployd-package:
  deployd.installed:
    - require:
      - deployd: deployd-enrolled
