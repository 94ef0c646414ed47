"""What Salt and ``estate.doctor`` import first must load on a host that has nothing but Salt."""

import subprocess
import sys

NOT_IN_SALT = ["bs4", "filelock", "kubernetes", "pexpect", "pydantic", "pydantic_core", "tenacity"]
MODULES = [
    "config.diagnostics",
    "config.placeholders",
    "config.yaml_scalars",
    "errors",
    "host.commands",
    "output.results",
    "output.text_table",
    "runtime.caller",
    "runtime.runner_arguments",
    "runtime.salt_internals.pillar_source",
    "runtime.salt_internals.proxy_startup",
]


def test_these_modules_need_no_further_package():
    lines = ["import sys", f"sys.modules.update(dict.fromkeys({NOT_IN_SALT}))"]
    lines += [f"import saltext_estate.core.{module}" for module in MODULES]
    process = subprocess.run([sys.executable, "-c", "\n".join(lines)], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
