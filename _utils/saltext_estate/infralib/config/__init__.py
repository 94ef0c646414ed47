"""Models, loads and checks the settings and the agent's config, without reaching git or a cloud."""
