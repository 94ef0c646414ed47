# salt-run state.orchestrate orch.estate
# Brings the estate to its pillar, but only from a sound installation, and then checks its health.
estate-doctor:
  salt.runner:
    - name: estate.doctor

estate-apply:
  salt.runner:
    - name: estate.apply
    - require:
      - salt: estate-doctor

estate-status:
  salt.runner:
    - name: estate.status
    - require:
      - salt: estate-apply
