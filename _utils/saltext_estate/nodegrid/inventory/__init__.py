"""Apart from ``inventory``, which is too slow to import for every minion's highstate."""

INVENTORY_ERRORS_KEY = "nodegrid_inventory_errors"  # the pillar key by which other minions hear of one
