"""
ZPE Nodegrid console servers.

``api.Nodegrid`` has every operation on one device. The files beside it hold the pillar models, the errors,
the device's cache file, and the operations that need no folder of their own. ``estate`` calls ``provider``.
"""
