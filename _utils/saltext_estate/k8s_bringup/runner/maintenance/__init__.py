"""The master's side of the runners that keep a running cluster."""
