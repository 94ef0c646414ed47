"""ZPE Nodegrid console servers. ``api.Nodegrid`` is the way in."""
