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

started=$(date +%s)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

echo "Fetching and building packages for $venv ..."
"$python" -m venv "$venv"
# One pip takes one package at a time. Salt's timelib needs half a minute to compile, unless it is unoptimised.
split --number=r/4 "$lock" "$work/lock-"
printf '%s\0' "$work"/lock-* | CFLAGS="-O0 ${CFLAGS:-}" xargs -0 -n 1 -P 4 \
    "$venv/bin/pip" wheel -qq --no-deps --wheel-dir "$work/wheels" --requirement
echo "Installing them ..."
"$venv/bin/pip" install -qq --no-compile --no-deps "$work"/wheels/*.whl
"$venv/bin/pip" install -qq --no-deps --editable .
echo "Installed in $(($(date +%s) - started)) s."
touch "$venv/installed"
