"""The master's part in what leaves pillar: the scopes and hosts that have left, and ``estate.forget``."""
