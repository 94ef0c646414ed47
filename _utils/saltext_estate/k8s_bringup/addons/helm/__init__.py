"""Helm repositories and releases: comparing them with pillar, and running ``helm`` to change them."""
