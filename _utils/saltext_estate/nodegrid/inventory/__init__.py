"""
The inventory: an external pillar that reads devices from a CSV, Excel or YAML file, or from NetBox.

Every minion's highstate imports this file, so it must not import the slow modules beside it.
"""

# The pillar key under which minions that are not devices get the message of a broken inventory.
INVENTORY_ERRORS_KEY = "nodegrid_inventory_errors"
