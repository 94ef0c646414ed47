"""
``estate.doctor``: checks how the pack is installed on the master and on minions.

The doctor must answer when packages are missing, so every module here except ``minion_reports`` loads with
only Salt and the standard library.
"""
