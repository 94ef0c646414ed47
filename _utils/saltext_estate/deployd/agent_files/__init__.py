"""The files that the formula writes for the agent: how they are rendered, compared and written."""
