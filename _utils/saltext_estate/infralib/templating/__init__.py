"""The text formats: replacement tags, HCL and the agent's YAML. Nothing here knows the config or a cloud."""
