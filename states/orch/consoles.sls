# salt-run state.orchestrate orch.consoles
# Converges every Nodegrid between two backups, so that git shows just what this run changed.
consoles-backup-before:
  salt.runner:
    - name: nodegrid.backup
    - tgt: "*"

consoles-apply:
  salt.runner:
    - name: nodegrid.apply
    - tgt: "*"
    - require:
      - salt: consoles-backup-before

# Also after an apply that failed on some devices.
consoles-backup-after:
  salt.runner:
    - name: nodegrid.backup
    - tgt: "*"
    - require:
      - salt: consoles-backup-before
