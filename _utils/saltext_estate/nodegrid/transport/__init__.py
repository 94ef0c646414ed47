"""
Talking to a device through the system's ssh and scp.

From the bottom up: a ``terminal`` runs ssh, a ``session`` is one login to the CLI, and a ``connection`` keeps
a session between jobs. A ``foreground`` command, such as ``connect``, borrows a session's terminal.
"""
