"""Checks declared paths, fields and values against the device, so that a mistake fails the plan."""
