"""Reading what the operator supplies (pillar, arguments, YAML, secrets, files) and reporting its errors."""
