nodegrid-licenses:
  nodegrid.licensed: []
