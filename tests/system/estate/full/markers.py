"""Puts a marker in every secret of the full demo, and collects the places where none may show."""

import base64
import json
import secrets
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import yaml

from estate_lab.deployd import tenancy
from estate_lab.infralib import modules
from estate_lab.k8s.workloads import build_chart
from estate_lab.rancher import node_host
from estate_lab.site import write_yaml
from estate_lab.systems import estate
from estate_lab.web import CertificateAuthority, Response, Server
from tests.functional.infralib.testbed import terraform_step, thing_module
from tests.support import ACCOUNTS, SERVERS, SNMP
from tests.system.estate.full.secret_search import secrets_in


class Markers(dict):
    """The name of each secret, by its value."""

    def new(self, name, value=None):
        """Register a secret under ``name`` and return it. Without ``value``, make up a random one."""
        value = value or f"m{secrets.token_hex(9)}"
        self[value] = name
        return value


def mark_nodegrid_secrets(lab, mark):
    """Add each kind of Nodegrid secret to pillar. ``mark`` is ``Markers.new``."""
    site = lab.site
    licence = "-".join(secrets.token_hex(3)[:5].upper() for _ in range(4))
    tacacs = {"method": "tacacs+", "remote_server": "192.0.2.49", "fallback_if_denied_access": "yes"}
    settings = {
        f"{ACCOUNTS}/oncall": {"password": mark("account password")},
        SNMP: [{"community": mark("SNMP community"), "source": "192.0.2.161"}],
        SERVERS: [{**tacacs, "tacacs_plus_secret": mark("TACACS+ secret")}],
    }
    site.merge_pillar(
        "consoles", {"nodegrid": {"licenses": [mark("licence", licence)], "settings": settings}}
    )
    site.merge_pillar("con-1", {"nodegrid": {"console": {"enable_password": mark("enable password")}}})
    current_password = yaml.safe_load((site.pillar / "con-3.sls").read_text())["proxy"]["password"]
    site.merge_pillar(
        "con-3", {"proxy": {"password": mark("new password"), "previous": {"password": current_password}}}
    )


def mark_infralib_secrets(lab, mark, google):
    """Mark Infralib's secrets, and add an account on Google Cloud whose repositories are private."""
    cloud = lab.infralib
    source_password = mark("source password")
    module_password = mark("module password")
    token = mark("git token")
    logins = {
        "modules": ("x-access-token", token),
        "private": ("me", source_password),
        "external": ("us", module_password),
        "copies": ("bot", mark("destination password")),
    }
    cloud.forge.logins |= logins
    module_files = modules.RELEASES["v1.0.0"] | thing_module()
    private_url, external_url, copies_url = (
        cloud.forge.release(name, "v1.0.0", module_files) for name in ("private", "external", "copies")
    )
    ssh_login = {"key": mark("destination key"), "key_password": mark("passphrase")}
    chats = {
        "slack": {"token": mark("Slack token"), "channel_id": "C1"},
        "teams": {"webhook_url": mark("Teams URL")},
    }
    external_module = {
        "name": "own",
        "source": f"git::{external_url}.git//modules/demo/thing",
        "version": "v1.0.0",
    }
    step = terraform_step("one")
    step["modules"].append({**external_module, "http_username": "us", "http_password": module_password})
    google_account = {
        **google.settings,
        "prefix": "gcp",
        "config_root": "salt://infralib",
        "sources": [
            {"url": private_url, "ca_file": "git.pem", "username": "me", "password": source_password}
        ],
        "steps": [step],
        "destinations": [
            {
                "name": "https",
                "git": {"url": f"{copies_url}.git", "username": "bot", "password": logins["copies"][1]},
            },
            {
                "name": "refused",
                "git": {"url": f"ssh://git@127.0.0.1:{cloud.forge.port}/copies", **ssh_login},
            },
        ],
        # There is no schedule, so nothing is sent to these.
        "notifications": [
            {"name": name, name: chat, "message_types": ["schedule"]} for name, chat in chats.items()
        ],
    }
    aws_account = {key: cloud.settings[key] for key in cloud.aws.settings} | {
        "config": "salt://infralib/config.yaml"
    }
    shared_settings = {
        "git_token": token,
        "git_token_host": urlsplit(cloud.forge.url).netloc,
        "env": {"TF_VAR_token": mark("variable")},
        "accounts": {"aws": aws_account, "google": google_account},
    }
    lab.site.merge_pillar("infralib", {"infralib": dict.fromkeys(aws_account) | shared_settings})
    mark("Google key", json.loads(google.key_file.read_text())["private_key"].splitlines()[2])
    lab.site.env |= google.environ
    lab.site.restart(estate.MINION)


def mark_host_secrets(lab, mark):
    """Add the secrets of the VMs and the deployd hosts to pillar."""
    vms = {
        name: {"cloud_init": {"user": "ops", "password": mark("cloud-init password")}}
        for name in estate.NODES
    }
    lab.site.merge_pillar("rancher", {"proxmox_vm": {"vms": vms}})
    lab.site.merge_pillar("agent", {"deployd": {"gitea_token": lab.deployd.registry.gitea_token}})
    grant = tenancy.mint_grant("env-dev-06")
    mark("bootstrap grant", grant.rpartition(".")[2])
    lab.site.merge_pillar("env-dev-06", {"deployd": {"bootstrap_grant": grant}})


@contextmanager
def mark_kubernetes_secrets(lab, mark):
    """Mark the cluster's secrets, and serve a Helm repository that requires its password."""
    password = mark("Helm password")
    authority = CertificateAuthority()
    controller = lab.cluster.controller
    authorization = "Basic " + base64.b64encode(f"me:{password}".encode()).decode()
    entry = {"apiVersion": "v2", "name": "hello", "version": "1.0.0", "urls": ["hello-1.0.0.tgz"]}
    index = yaml.safe_dump({"apiVersion": "v1", "entries": {"hello": [entry]}}).encode()

    def serve_repository(request):
        if request.headers.get("Authorization") != authorization:
            return Response(401)
        return Response(200, index if request.path == "/index.yaml" else build_chart("1.0.0"))

    with Server(serve_repository, authority) as server:
        controller.relay(server.port)
        controller.write("/root/charts.pem", authority.pem)
        repository = {
            "url": server.url,
            "username": "me",
            "password": password,
            "ca_file": "/root/charts.pem",
        }
        release = {"chart": "ours/hello", "values": {"password": mark("Helm value")}}
        lab.cluster.declare(
            helm={"repositories": {"ours": repository}, "releases": {"hello": release}},
            docker_http_proxy=f"http://me:{mark('HTTP proxy password')}@127.0.0.1:9",
            docker_https_proxy=f"http://me:{mark('HTTPS proxy password')}@127.0.0.1:9",
        )
        yield


@contextmanager
def mark_notification_secret(lab, mark):
    """Have the master tell a chat whose URL holds a secret, and yield that server."""
    with Server(lambda request: Response(200), None) as server:
        url = f"json://127.0.0.1:{server.port}/{mark('notification URL')}"
        write_yaml(lab.site.pillar / "notify.sls", {"estate": {"notify": [{"url": url}]}})
        lab.site.assign_pillar("master", "notify")  # not in estate.sls, which the demo prints
        yield server


def declared_secrets(lab):
    """Return the field and value of each secret in the lab's pillar. OpenTofu's config path is not one."""
    return [
        (field, value)
        for file in lab.site.pillar.glob("*.sls")
        for field, value in secrets_in(yaml.safe_load(file.read_text()))
        if value != lab.infralib.settings["env"]["TF_CLI_CONFIG_FILE"]
    ]


def read_files(folder):
    """Return the bytes of each file below ``folder``, by path."""
    contents = {}
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # the daemons still run
            contents |= {str(path): path.read_bytes()} if path.is_file() else {}
    return contents


def written_files(lab):
    """Return what the daemons and the pack have written on the master, the minions and the hosts."""
    root = lab.site.root
    places = read_files(root / "logs") | read_files(root / "daemons")
    # Salt's own minion_data_cache, where the master keeps each minion's whole pillar.
    for name in read_files(root / "daemons/master/var/cache/salt/master/pillar"):
        del places[name]
    for file in (root / "events", root / "plan.html", *root.glob("*.json")):  # those include the saved plans
        places[file.name] = file.read_bytes()
    for name in estate.NODES:
        places[f"the commands of {name}"] = "\n".join(node_host.command_lines(root / "nodes" / name)).encode()
    for name, host in (lab.deployd.hosts | lab.cluster.hosts).items():
        for folder in ("/var/log/salt", "/var/cache/salt", "/var/lib/saltext-estate", "/etc/salt/pki"):
            places |= read_files(host.path(folder))
        places[f"the journal of {name}"] = host.run("journalctl", "--no-pager", "--all").stdout.encode()
    # The playbook's format requires the full proxy URLs, so this file must be private instead.
    last_config = lab.cluster.controller.path("/var/lib/saltext-estate/k8s_bringup/last_bootstrap_config.yml")
    assert last_config.stat().st_mode & 0o077 == 0
    del places[str(last_config)]
    return places
