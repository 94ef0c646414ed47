"""Apart from ``inventory``, which is too slow to import for every minion's highstate."""

BROKEN_INVENTORY = "nodegrid_inventory_errors"  # the pillar key by which other minions hear of one
