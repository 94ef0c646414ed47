"""
Checks pillar without contacting a managed system.

It is checked against each system's model, against the text of its files, and across systems and minions.
"""
