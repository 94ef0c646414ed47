"""
What leaves a device's pillar: the record of what pillar drove, and the removals that follow from it.

The master, a gateway and a proxy each keep a copy of the record, and merge them whenever they work together.
"""
