"""Parses and writes replacement tags, HCL and the agent's YAML, without the config or a cloud."""
