nodegrid-proxies:
  nodegrid_proxies.running: []
