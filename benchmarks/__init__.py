"""
The benchmarks that ``make bench`` runs.

Each is a module with a ``run`` function, which takes an empty folder to work in. ``measure`` holds the timing
and reporting that they share.
"""
