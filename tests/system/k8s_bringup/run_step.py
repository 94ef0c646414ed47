"""
Run one bring-up step on a test host three times: as a dry run, for real, and again.

The arguments are ``MODULE.FUNCTION`` in ``k8s_bringup.host``, and the pillar as JSON.
"""

import importlib
import json
import sys
from functools import partial

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan import edits
from saltext_estate.k8s_bringup.host.context import Host

if __name__ == "__main__":
    module, function = sys.argv[1].split(".")
    step = getattr(importlib.import_module(f"saltext_estate.k8s_bringup.host.{module}"), function)
    host = Host({"k8s_bringup": json.loads(sys.argv[2])}, {"id": "steps", "cachedir": "/var/cache/steps"}, {})
    try:
        print(json.dumps([edits.converge(partial(step, host), test) for test in (True, False, False)]))
    except EstateError as error:
        sys.exit(str(error))
