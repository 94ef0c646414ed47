nodegrid-proxies-clean:
  nodegrid_proxies.absent: []
