estate:
  stages:
    consoles: {system: nodegrid}
    agents: {system: deployd, after: consoles, pillar_id: qa-settings}
