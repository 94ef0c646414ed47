added_by_a_later_agent: kept
steps:
- name: net
  modules:
  - name: main
    version: '1.10'
    applied_version: '1.10'
    source: https://git.example.org/modules
  - name: own
    version: main
    applied_version: main
    type: custom
  applied_at: 2026-12-31T13:34:57.594904Z
- name: data
  modules:
  - name: db
    version: v1.1.0
    applied_version: v1.0.0
    source: https://git.example.org/modules
  - name: cache
    version: v1.1.0
    source: https://git.example.org/modules
  applied_at: 2026-12-31T13:34:57.596304Z
