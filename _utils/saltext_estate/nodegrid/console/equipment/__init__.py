"""
Talking to the equipment on one port, such as a router.

From the bottom up: an ``attachment`` is the open console, a ``dialogue`` reads prompts and enters commands on
it, and ``login`` and ``steps`` use a dialogue. ``work`` does one request with them.
``patterns`` has all that is assumed about the equipment's text.
"""
