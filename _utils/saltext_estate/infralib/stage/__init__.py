"""Infralib as a stage of ``estate``: the master's side, a minion's side, and the health check."""
