"""
Run one bring-up step on a test host three times: as a plan, under that plan, and again.

The arguments are ``MODULE.FUNCTION`` in ``k8s_bringup.host`` or ``leftovers``, and the pillar as JSON.
"""

import importlib
import json
import sys
from functools import partial

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan import context
from saltext_estate.k8s_bringup.host.context import Host
from saltext_estate.k8s_bringup.removal.step import converge as remove_leftovers

if __name__ == "__main__":
    if sys.argv[1] == "leftovers":
        step = remove_leftovers
    else:
        module, function = sys.argv[1].split(".")
        step = getattr(importlib.import_module(f"saltext_estate.k8s_bringup.host.{module}"), function)
    opts = {"id": "steps", "cachedir": "/var/cache/steps", "pki_dir": "/var/lib/saltext-estate/pki"}
    host = Host({"k8s_bringup": json.loads(sys.argv[2])}, opts, {})
    converge = partial(step, host)
    try:
        with context.activate(context.PlanContext(b"key", lists_removals=True)):
            plan = host.new_recorder(dry_run=True).run(converge)
        fingerprints = frozenset(value for change in plan.changes for value in change.fingerprints.values())
        with context.activate(context.PlanContext(b"key", context.Allowed(fingerprints))):
            applied = host.new_recorder(dry_run=False).run(converge)
        repeated = host.new_recorder(dry_run=False).run(converge)
        print(json.dumps([result.to_salt() for result in (plan, applied, repeated)]))
    except EstateError as error:
        sys.exit(str(error))
