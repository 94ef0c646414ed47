"""
How a system plugs into ``estate``: the ``Provider`` class, how providers are found, and what they are given.

``base`` and ``discovery`` use only the standard library, so that ``estate.doctor`` works when packages lack.
"""
