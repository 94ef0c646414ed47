"""The plugin that ends pytest's output with the cause of each failure."""

import subprocess
import sys

from tests.support import ROOT

NOISY_FAILURE = """
def test_noisy():
    print("noise\\n" * 500)
    raise ValueError("the first line\\n" + "filler\\n" * 500 + "the real cause")
"""


def test_the_cause_of_a_failure_is_in_the_last_lines(tmp_path):
    (tmp_path / "test_noisy.py").write_text(NOISY_FAILURE)
    options = ["--disable-plugin-autoload", "-p", "tests.reporting", "-p", "no:cacheprovider"]
    argv = [sys.executable, "-m", "pytest", *options, tmp_path]
    process = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True, timeout=120)
    tail = "\n".join(process.stdout.splitlines()[-10:])
    assert process.returncode == 1
    assert "test_noisy.py:4: ValueError: the first line" in tail
    assert "the real cause" in tail
