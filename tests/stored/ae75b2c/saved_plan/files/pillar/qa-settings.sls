deployd:
  rollout:
    waves: [env-qa-02]
