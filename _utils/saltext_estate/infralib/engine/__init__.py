"""Decides which steps run, in which order and with whose approval, and records what became of them."""
