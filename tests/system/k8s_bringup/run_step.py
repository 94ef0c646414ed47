"""Run on a test host: one step of the bring-up dry, for real, and again."""

import importlib
import json
import sys
from functools import partial

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan import edits
from saltext_estate.k8s_bringup.host.context import Host

if __name__ == "__main__":
    module, function = sys.argv[1].split(".")
    step = getattr(importlib.import_module(f"saltext_estate.k8s_bringup.{module}"), function)
    host = Host({"k8s_bringup": json.loads(sys.argv[2])}, {"id": "steps", "cachedir": "/var/cache/steps"}, {})
    try:
        print(json.dumps([edits.converge(partial(step, host), test) for test in (True, False, False)]))
    except EstateError as err:
        sys.exit(str(err))
