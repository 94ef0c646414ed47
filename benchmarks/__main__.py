"""Runs the benchmarks named on the command line, or all of them. Exits 1 if a target is missed."""

import importlib
import os
import platform
import sys
import tempfile
from pathlib import Path

import salt.version

from benchmarks.measure import missed_targets
from estate_lab.hosts import image

NEED_NAMESPACE_HOSTS = ("deployd", "k8s_bringup", "k8s_upgrade")
BENCHMARKS = (
    "nodegrid",
    "fleet",
    "consoles",
    "waves",
    "infralib",
    "pipelines",
    "rancher",
    "estate",
    "large_estate",
    "saved_plan",
    *NEED_NAMESPACE_HOSTS,
)

if __name__ == "__main__":
    print(f"Salt {salt.version.__version__}, Python {platform.python_version()}, {os.cpu_count()} cores")
    for name in sys.argv[1:] or BENCHMARKS:
        print(f"\n{name}", flush=True)
        skip_reason = image.unavailable_reason() if name in NEED_NAMESPACE_HOSTS else ""
        if skip_reason:
            print(f"Not run. {skip_reason}")
            continue
        with tempfile.TemporaryDirectory(prefix="estate-bench-") as folder:
            importlib.import_module(f"benchmarks.{name}").run(Path(folder))
    sys.exit(bool(missed_targets))
