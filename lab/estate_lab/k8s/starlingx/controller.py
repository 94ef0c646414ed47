"""Set a node up as StarlingX's installer and the playbook's earlier roles leave it."""

from __future__ import annotations

import json
import platform
import shutil
from pathlib import Path
from typing import Any

from estate_lab import PrintLine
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

_TEMPLATES_DIR = "/usr/share/puppet/modules/openstack/templates"
_STAND_IN_MODULES = {
    "/usr/bin/system": system,
    "/usr/libexec/barbican-api": services,
    "/etc/init.d/fm-api": services,
    "/etc/init.d/fminit": services,
    "/etc/init.d/mtcClient": services,
    "/usr/lib/ocf/resource.d/platform/mtcAgent": services,
}
_INITIAL_INVENTORY = {
    "hosts": {"controller-0": "offline"},
    "interfaces": {"enp0s3": None},
    "networks": {},
    "silent": [],
}
_FILES = {
    system.INVENTORY_FILE: json.dumps(_INITIAL_INVENTORY),
    "/etc/build.info": f'OS="centos"\nSW_VERSION="{RELEASE}"\n',
    "/etc/platform/platform.conf": "nodetype=controller\nsystem_type=All-in-one\n",
    "/etc/platform/openrc": f"echo Loading the credentials.\nexport OS_PASSWORD={PASSWORD}\n",
    "/etc/barbican/barbican.conf": f"[DEFAULT]\nbind_host=0.0.0.0\nsql_connection=barbican:{PASSWORD}\n",
    "/etc/fm/fm.conf": f"[api]\nbind_host=0.0.0.0\n\n[database]\nconnection=fm:{PASSWORD}\n",
    "/etc/fm/api-paste.ini": "[pipeline:fm-api]\npipeline=request_id authtoken api_v1\n",
    f"{_TEMPLATES_DIR}/lighttpd.conf.erb": """\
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
    f"{_TEMPLATES_DIR}/lighttpd-inc.conf.erb": "".join(
        f'var.{name}_ip_network = "<%= @{prefix}_subnet_network %>/<%= @{prefix}_subnet_prefixlen %>"\n'
        for name, prefix in (("management", "mgmt"), ("pxeboot", "pxeboot"))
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


def _download_lighttpd(print_line: PrintLine) -> Path:
    def build(build_dir: Path) -> None:
        print_line("Downloading lighttpd ...")
        commands.run(["env", f"--chdir={build_dir}", "apt-get", "download", "lighttpd"], 300)
        commands.run(["dpkg-deb", "-x", next(build_dir.glob("*.deb")), build_dir / "files"])

    return build_cached("lighttpd", platform.freedesktop_os_release()["VERSION_CODENAME"], build) / "files"


def prepare(host: Host, print_line: PrintLine, management_address: str = "192.168.204.2/28") -> None:
    """Install the stand-ins on a running node, start etcd, and put ``management_address`` on ``lo``."""
    lighttpd_root = _download_lighttpd(print_line)
    shutil.copy(lighttpd_root / "usr/sbin/lighttpd", host.path("/usr/sbin"))
    shutil.copytree(lighttpd_root / "usr/lib/lighttpd", host.path("/usr/lib/lighttpd"))
    shutil.copy(programs.ensure_downloaded(print_line) / "bin/etcd", host.path("/usr/bin"))
    for path, module in _STAND_IN_MODULES.items():
        host.write(path, Path(str(module.__file__)).read_text(), 0o755)
    for path, text in _FILES.items():
        host.write(path, text, 0o640 if PASSWORD in text else 0o644)
    host.run("mkdir", "-p", PERMANENT_DIR, "/etc/pmon.d", "/www/pages")
    host.run("groupadd", "--gid", "345", "sys_protected")
    host.run("ip", "address", "add", management_address, "dev", "lo", "scope", "host")
    host.run("systemctl", "daemon-reload")
    host.run("systemctl", "start", "etcd")


def inventory(host: Host, **changes: Any) -> system.Inventory:
    """Return the ``system`` stand-in's inventory, after replacing the keys in ``changes``."""
    content: system.Inventory = json.loads(host.path(system.INVENTORY_FILE).read_text()) | changes
    host.write(system.INVENTORY_FILE, json.dumps(content))
    return content
