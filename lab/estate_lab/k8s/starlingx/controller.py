"""A node as StarlingX's installer and the playbook's earlier roles leave it."""

from __future__ import annotations

import json
import platform
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from estate_lab.downloads import build_cached
from estate_lab.hosts.host import Host
from estate_lab.k8s import images, node, programs
from saltext_estate.core.host import commands

from . import services, system

RELEASE = "19.09"
PERMANENT_DIR = f"/opt/platform/config/{RELEASE}"
PASSWORD = "stand-in-Admin-19"

# For pillar's ``kubeadm_config``. Debian's etcd is older than kubeadm wants.
KUBEADM_CONFIG: dict[str, dict[str, Any]] = {
    **node.KUBEADM_CONFIG,
    "InitConfiguration": {
        "nodeRegistration": {"imagePullPolicy": "Never", "ignorePreflightErrors": ["ExternalEtcdVersion"]}
    },
    "ClusterConfiguration": {"imageRepository": images.REPOSITORY},
}

_TEMPLATES = "/usr/share/puppet/modules/openstack/templates"
_SCRIPTS = {
    "/usr/bin/system": system,
    "/usr/libexec/barbican-api": services,
    "/etc/init.d/fm-api": services,
    "/etc/init.d/fminit": services,
    "/etc/init.d/mtcClient": services,
    "/usr/lib/ocf/resource.d/platform/mtcAgent": services,
}
_INVENTORY = {
    "hosts": {"controller-0": "offline"},
    "interfaces": {"enp0s3": None},
    "networks": {},
    "silent": [],
}
_FILES = {
    system.INVENTORY_FILE: json.dumps(_INVENTORY),
    "/etc/build.info": f'OS="centos"\nSW_VERSION="{RELEASE}"\n',
    "/etc/platform/platform.conf": "nodetype=controller\nsystem_type=All-in-one\n",
    "/etc/platform/openrc": f"echo Loading the credentials.\nexport OS_PASSWORD={PASSWORD}\n",
    "/etc/barbican/barbican.conf": f"[DEFAULT]\nbind_host=0.0.0.0\nsql_connection=barbican:{PASSWORD}\n",
    "/etc/fm/fm.conf": f"[api]\nbind_host=0.0.0.0\n\n[database]\nconnection=fm:{PASSWORD}\n",
    "/etc/fm/api-paste.ini": "[pipeline:fm-api]\npipeline=request_id authtoken api_v1\n",
    f"{_TEMPLATES}/lighttpd.conf.erb": """\
server.chroot = "/www"
server.document-root = "/pages/"
server.errorlog = "/var/log/lighttpd-error.log"
server.upload-dirs = ( "/tmp" )
server.username = "www"
server.groupname = "sys_protected"
server.port = <%= @http_port %>
<% if @enable_https %>
$SERVER["socket"] == ":<%= @https_port %>" { ssl.engine = "enable" }
<% else %>
<% end %>
include "/etc/lighttpd/lighttpd-inc.conf"
<%- unless @tpm_object.nil? -%>
server.tpm-object = "<%= @tpm_object %>"
<%- end -%>
""",
    f"{_TEMPLATES}/lighttpd-inc.conf.erb": "".join(
        f'var.{name}_ip_network = "<%= @{short}_subnet_network %>/<%= @{short}_subnet_prefixlen %>"\n'
        for name, short in (("management", "mgmt"), ("pxeboot", "pxeboot"))
    ),
    "/usr/lib/systemd/system/lighttpd.service": """\
[Service]
ExecStart=/usr/sbin/lighttpd -D -f /etc/lighttpd/lighttpd.conf

[Install]
WantedBy=multi-user.target
""",
    "/usr/lib/systemd/system/openstack-barbican-api.service": """\
[Service]
Type=forking
ExecStart=/usr/libexec/barbican-api start
""",
    "/usr/lib/systemd/system/etcd.service": f"""\
[Service]
Type=notify
ExecStart=/usr/bin/etcd --name=controller --data-dir=/opt/etcd/{RELEASE}/controller.etcd \
--listen-client-urls=http://0.0.0.0:2379 --advertise-client-urls=http://0.0.0.0:2379 \
--listen-peer-urls=http://127.0.0.1:2380
""",
}


def _lighttpd(say: Callable[[str], None]) -> Path:
    def build(draft: Path) -> None:
        say("Downloading lighttpd ...")
        commands.run(["env", f"--chdir={draft}", "apt-get", "download", "lighttpd"], 300)
        commands.run(["dpkg-deb", "-x", next(draft.glob("*.deb")), draft / "files"])

    return build_cached("lighttpd", platform.freedesktop_os_release()["VERSION_CODENAME"], build) / "files"


def prepare(host: Host, say: Callable[[str], None], management: str = "192.168.204.2/28") -> None:
    """``host`` comes from ``node.node``. ``management`` is the floating address, which goes on ``lo``."""
    lighttpd = _lighttpd(say)
    shutil.copy(lighttpd / "usr/sbin/lighttpd", host.path("/usr/sbin"))
    shutil.copytree(lighttpd / "usr/lib/lighttpd", host.path("/usr/lib/lighttpd"))
    shutil.copy(programs.ensure_downloaded(say) / "bin/etcd", host.path("/usr/bin"))
    for path, module in _SCRIPTS.items():
        host.write(path, Path(str(module.__file__)).read_text(), 0o755)
    for path, text in _FILES.items():
        host.write(path, text, 0o640 if PASSWORD in text else 0o644)
    host.run("mkdir", "-p", PERMANENT_DIR, "/etc/pmon.d", "/www/pages")
    host.run("groupadd", "--gid", "345", "sys_protected")
    host.run("ip", "address", "add", management, "dev", "lo", "scope", "host")
    host.run("systemctl", "daemon-reload")
    host.run("systemctl", "start", "etcd")


def inventory(host: Host, **changes: Any) -> system.Inventory:
    """What the ``system`` stand-in knows, after ``changes``."""
    content: system.Inventory = json.loads(host.path(system.INVENTORY_FILE).read_text()) | changes
    host.write(system.INVENTORY_FILE, json.dumps(content))
    return content
