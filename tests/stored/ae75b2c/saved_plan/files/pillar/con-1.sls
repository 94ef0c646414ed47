proxy: {proxytype: nodegrid, host: con-1.example.invalid, username: admin, password: made-up-password}
nodegrid:
  settings:
    /settings/date_and_time: {zone: cet}
motd: salt://motd?saltenv=prod
