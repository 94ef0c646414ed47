base:
  master: [master]
  con-1: [con-1]
  env-qa-02: [env-qa-02]
  infra: [infra]
  qa-settings: [qa-settings]
