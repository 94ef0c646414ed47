"""The emulated ``/settings`` tree: which settings exist, their values, and the rules for changing them."""
