# salt-run state.orchestrate orch.estate
# Checks the installation, applies pillar to the whole estate, and then checks the estate's health.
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
