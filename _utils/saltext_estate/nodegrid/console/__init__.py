"""
Work on what is cabled to a unit: consoles, logs, sessions and outlets.

``runs``, ``ports``, ``logs``, ``sessions`` and ``outlets`` have the entry points, which take the ``Nodegrid``
and lock it. ``equipment`` talks to the router on one port.
"""
