"""
``estate.doctor``: is the pack installed as it should be?

It has to answer when it is not, so these modules load with Salt and the standard library alone.
"""
