"""Renders a step into the Terraform files or Argo CD Applications that the agent would write."""
