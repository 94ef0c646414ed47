#!/bin/sh
# Usage: install.sh PYTHON VENV LOCK. Makes VENV with the locked packages and this checkout, editable.
set -eu
python=$1 venv=$2 lock=$3

missing() {
    echo "Missing: $1" >&2
    exit 1
}

"$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
    missing "Python 3.10 or later. Install it, or name it: make PYTHON=python3.11"
"$python" -c 'import ensurepip' 2>/dev/null || missing "Python's venv module. Install python3-venv."
command -v cc >/dev/null || missing "a C compiler, which one of Salt's dependencies needs. Install gcc."
"$python" -c 'import os, sys, sysconfig; sys.exit(not os.path.exists(sysconfig.get_path("include") + "/Python.h"))' ||
    missing "Python's headers. Install python3-dev."
command -v git >/dev/null || missing "git. Install git."
command -v ssh >/dev/null || missing "ssh. Install openssh-client."

"$python" -m venv "$venv"
echo "Installing into $venv. Salt builds from source, which takes a few minutes the first time."
"$venv/bin/pip" install -qq --no-compile --no-deps --requirement "$lock"
"$venv/bin/pip" install -qq --no-deps --editable .
# Unlike pip, this uses every core. Without it, each Salt job would compile anew under PYTHONDONTWRITEBYTECODE.
# Some packages ship files that are not meant to compile.
"$venv/bin/python" -W ignore -m compileall -qq -j 0 "$venv/lib" _utils lab || true
touch "$venv/installed"
