infralib:
  config: salt://infralib/config.yaml
