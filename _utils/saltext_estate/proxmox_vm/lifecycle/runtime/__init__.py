"""Changes whether and where a VM runs."""
