"""A host as the Kubernetes and containerd packages leave it, on which a real ``kubeadm init`` passes."""

from __future__ import annotations

import json
import resource
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from estate_lab import PrintLine
from estate_lab.hosts import image
from estate_lab.hosts.host import Host

from . import images, programs
from .network import Network

_PATCHES_DIR = "/srv/kubeadm-patches"
_REGISTRATION = {"nodeRegistration": {"imagePullPolicy": "Never"}, "patches": {"directory": _PATCHES_DIR}}

# For pillar's ``kubeadm_config``: the settings that let Kubernetes run on such a host.
KUBEADM_CONFIG: dict[str, dict[str, Any]] = {
    "InitConfiguration": {**_REGISTRATION},
    "JoinConfiguration": {**_REGISTRATION},
    "ClusterConfiguration": {
        "imageRepository": images.REPOSITORY,
        "etcd": {"local": {"imageTag": images.ETCD_TAG}},
    },
    "KubeletConfiguration": {
        "cgroupDriver": "cgroupfs",
        "failSwapOn": False,
        # Root may lack CAP_SYS_RESOURCE, which the defaults of these two need.
        "oomScoreAdj": 0,
        "maxOpenFiles": min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 16384),
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {
            f"{disk}.{signal}": "0%"
            for disk in ("nodefs", "imagefs")
            for signal in ("available", "inodesFree")
        },
    },
    "KubeProxyConfiguration": {
        "oomScoreAdj": 0,
        # The size of the conntrack table is machine-wide.
        "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
    },
}

# The kubelet sets six machine-wide sysctls unless it reads the values it wants. It also needs a kernel log,
# and containerd's overlays cannot be placed on the host's own overlay.
_SETUP_SCRIPT = r"""
mkdir "$home/sysctl"
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    key=${setting%=*}
    echo "${setting#*=}" >"$home/sysctl/${key##*/}"
    mount --bind "$home/sysctl/${key##*/}" "proc/sys/$key"
done
mount --bind proc/sys/net proc/sys/net
mount -o remount,bind,rw proc/sys/net
echo 0 >proc/sys/net/ipv4/ip_forward
ln -s null dev/kmsg
for folder in containerd kubelet; do
    mkdir "$home/$folder" var/lib/$folder
    mount --bind "$home/$folder" var/lib/$folder
done
mkdir -p etc/kubernetes/manifests etc/cni/net.d
"""

# etcd 3.4 has neither /livez nor /readyz.
_ETCD_PROBES = {
    f"{kind}Probe": {"httpGet": {"path": "/health"}} for kind in ("liveness", "readiness", "startup")
}
_FILES = {
    f"{_PATCHES_DIR}/etcd.json": json.dumps({"spec": {"containers": [{"name": "etcd", **_ETCD_PROBES}]}}),
    "/etc/resolv.conf": "nameserver 127.0.0.1\n",
    "/etc/default/kubelet": "KUBELET_EXTRA_ARGS=\n",
    "/etc/containerd/config.toml": f"""\
version = 2

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{images.PAUSE}"
restrict_oom_score_adj = true
disable_apparmor = true
""",
    "/usr/lib/systemd/system/containerd.service": """\
[Service]
Type=notify
ExecStart=/usr/bin/containerd
Delegate=yes
KillMode=process
Restart=always
TasksMax=infinity

[Install]
WantedBy=multi-user.target
""",
    "/usr/lib/systemd/system/kubelet.service": """\
[Unit]
StartLimitIntervalSec=0

[Service]
ExecStart=/usr/bin/kubelet
Restart=always
RestartSec=10

[Install]
WantedBy=multi-user.target
""",
    "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf": """\
[Service]
Environment="KUBELET_KUBECONFIG_ARGS=--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \
--kubeconfig=/etc/kubernetes/kubelet.conf"
Environment="KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/usr/bin/kubelet $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS \
$KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
""",
}


@contextmanager
def running_node(
    name: str,
    folder: Path,
    print_line: PrintLine,
    network: Network | None = None,
    extra_layers: Sequence[Path] = (),
) -> Iterator[Host]:
    """Boot a node in ``folder / name``, with containerd running. ``/srv/images`` is not imported yet."""
    root = image.ensure_built(print_line)
    layers = [*extra_layers, programs.ensure_downloaded(print_line) / "host", images.ensure_built(print_line)]
    with Host(name, root, folder / name, layers=layers, setup=_SETUP_SCRIPT, controllers=True) as host:
        for path, text in _FILES.items():
            host.write(path, text)
        host.run("mount", "--make-rshared", "/")
        host.run("systemctl", "enable", "--now", "containerd")
        if network:
            network.attach(host)
        yield host
