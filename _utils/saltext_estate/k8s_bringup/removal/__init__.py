"""
What has left pillar. The steps record what pillar drives, and ``step.py`` compares that record with pillar.

A plan lists what it finds, and only the apply of a saved plan undoes it.
"""
