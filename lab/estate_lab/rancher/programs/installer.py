"""The script that is served as ``/system-agent-install.sh``. It only registers, and installs nothing."""

import shlex
import sys

_SCRIPT = """\
#!/bin/sh
fatal() { echo "[FATAL] " "$@" >&2; exit 1; }
[ -n "$CATTLE_AGENT_CONFIG_DIR" ] && [ -n "$CATTLE_AGENT_VAR_DIR" ] ||
  fatal "This stand-in runs only with CATTLE_AGENT_CONFIG_DIR and CATTLE_AGENT_VAR_DIR set"
mkdir -p "$CATTLE_AGENT_CONFIG_DIR" "$CATTLE_AGENT_VAR_DIR" || exit 1
echo "$0 $*" >>"$CATTLE_AGENT_VAR_DIR/argv"
while [ $# -gt 0 ]; do
  case $1 in
    -a | --all-roles) CATTLE_ROLE=etcd,controlplane,worker ;;
    -e | --etcd) CATTLE_ROLE=$CATTLE_ROLE,etcd ;;
    -p | --controlplane) CATTLE_ROLE=$CATTLE_ROLE,controlplane ;;
    -w | --worker) CATTLE_ROLE=$CATTLE_ROLE,worker ;;
    -n | --node-name) shift; CATTLE_NODE_NAME=$1 ;;
    --address) shift; CATTLE_ADDRESS=$1 ;;
    -i | --internal-address) shift; CATTLE_INTERNAL_ADDRESS=$1 ;;
    -l | --label) shift; CATTLE_LABELS=$CATTLE_LABELS,$1 ;;
    --taint | --taints) shift; CATTLE_TAINTS=$CATTLE_TAINTS,$1 ;;
    -s | --server) shift; CATTLE_SERVER=$1 ;;
    -t | --token) shift; CATTLE_TOKEN=$1 ;;
    -c | --ca-checksum) shift; CATTLE_CA_CHECKSUM=$1 ;;
    *) fatal "Unknown argument passed in ($1)" ;;
  esac
  shift
done
[ -n "$CATTLE_ROLE" ] || fatal "You must select at least one role."
export CATTLE_ROLE CATTLE_NODE_NAME CATTLE_ADDRESS CATTLE_INTERNAL_ADDRESS CATTLE_LABELS CATTLE_TAINTS
export CATTLE_SERVER CATTLE_TOKEN CATTLE_CA_CHECKSUM
exec @PYTHON@ -m estate_lab.rancher.programs.agent system
"""


def render_script() -> str:
    """Return the script, set to run the stand-in agent with this Python."""
    return _SCRIPT.replace("@PYTHON@", shlex.quote(sys.executable))
