deployd:
  version: 0.1.5
  env_id: env-qa-02
  site: cbs
  base_url: https://registry.example.invalid/api/v4/p
  download_token: sdb://store/token
  config_template: salt://agent/config.jinja
  interval: 90
  create_user: true
