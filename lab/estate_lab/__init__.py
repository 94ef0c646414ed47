"""
Emulators and throwaway Salt installations, for demos, rehearsals and tests.

This folder holds the ``estate-lab`` command and the parts that several systems share. Each system's
stand-ins have a folder of their own, and ``systems`` combines them into running labs.
"""

from collections.abc import Callable

# Shows a line of progress or of a demo to the user. ``print`` is one.
PrintLine = Callable[[str], None]
