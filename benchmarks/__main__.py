"""Runs the benchmarks that are named, or all. Exits 1 if a target is missed."""

import importlib
import os
import platform
import sys
import tempfile
from pathlib import Path

import salt.version

from benchmarks.measure import missed
from estate_lab.hosts import image

ON_HOSTS = ("deployd", "k8s_bringup")
ALL = ("nodegrid", "fleet", "waves", "infralib", "pipelines", "rancher", "estate", *ON_HOSTS)

if __name__ == "__main__":
    print(f"Salt {salt.version.__version__}, Python {platform.python_version()}, {os.cpu_count()} cores")
    for name in sys.argv[1:] or ALL:
        print(f"\n{name}", flush=True)
        if name in ON_HOSTS and (reason := image.unavailable_reason()):
            print(f"Not run. {reason}")
            continue
        with tempfile.TemporaryDirectory(prefix="estate-bench-") as folder:
            importlib.import_module(f"benchmarks.{name}").run(Path(folder))
    sys.exit(bool(missed))
