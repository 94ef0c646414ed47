# Reports an upgrade as held, unless pillar nodegrid:firmware:flash_in_highstate is true.
nodegrid-firmware:
  nodegrid.firmware: []
