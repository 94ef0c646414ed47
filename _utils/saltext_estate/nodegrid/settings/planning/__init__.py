"""
The parts of ``planner``. None of them talks to the device.

``pages`` finds the edit of one page, with ``rules`` for what is special to a rule and ``assignments``
for the fields to send. ``access`` and ``order`` then mark and sort the ``edits``.
"""
