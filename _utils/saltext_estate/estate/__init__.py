"""
The commands that span all systems: plan, apply, status, history, the doctor and the pillar checks.

The modules at this level hold what they share: the pillar of every host, the stages, and the result rows.
"""
