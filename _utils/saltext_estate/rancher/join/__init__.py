"""How a host joins a cluster: the registration token, Rancher's node command, and starting the agent."""
