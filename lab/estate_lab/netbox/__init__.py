"""NetBox for the inventory's tests: a ``stand_in``, and the ``real`` one that it is compared with."""
