# salt-run state.orchestrate orch.consoles
# Applies pillar to every Nodegrid between two backups, so that git shows just what this run changed.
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

# This does not require the apply, so it also runs when the apply fails on some devices.
consoles-backup-after:
  salt.runner:
    - name: nodegrid.backup
    - tgt: "*"
    - require:
      - salt: consoles-backup-before
