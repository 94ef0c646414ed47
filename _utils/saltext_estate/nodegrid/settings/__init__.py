"""
Desired state for a device's settings and licences.

``converge`` drives a run: ``desired`` parses pillar, ``planner`` compares it with the device's export
by means of ``planning``, ``writing`` makes the edits, and ``change_report`` shows them.
"""
