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
from estate_lab.systems import estate, estate_story
from estate_lab.web import CertificateAuthority, Response, Server
from tests.functional.infralib.testbed import terraform_step, thing_module
from tests.support import ACCOUNTS, SERVERS, SNMP
from tests.system.estate.full.secret_search import secrets_in


class Markers(dict):
    """The name of each secret, by its value."""

    def new(self, name, value=None):
        self[value := value or f"m{secrets.token_hex(9)}"] = name
        return value


def plant_nodegrid(lab, mark):
    site, licence = lab.site, "-".join(secrets.token_hex(3)[:5].upper() for _ in range(4))
    tacacs = {"method": "tacacs+", "remote_server": "192.0.2.49", "fallback_if_denied_access": "yes"}
    settings = {
        f"{ACCOUNTS}/oncall": {"password": mark("account password")},
        SNMP: [{"community": mark("SNMP community"), "source": "192.0.2.161"}],
        SERVERS: [{**tacacs, "tacacs_plus_secret": mark("TACACS+ secret")}],
    }
    site.merge_pillar(
        "consoles", {"nodegrid": {"licenses": [mark("licence", licence)], "settings": settings}}
    )
    present = yaml.safe_load((site.pillar / "con-3.sls").read_text())["proxy"]["password"]
    site.merge_pillar(
        "con-3", {"proxy": {"password": mark("new password"), "previous": {"password": present}}}
    )


def plant_infralib(lab, mark, google):
    """Beside the demo's account, one on Google Cloud whose repositories are private."""
    cloud, source, module = lab.infralib, mark("source password"), mark("module password")
    token = mark("git token")
    logins = {"modules": ("x-access-token", token), "private": ("me", source), "external": ("us", module)}
    cloud.forge.logins |= logins
    files = modules.RELEASES["v1.0.0"] | thing_module()
    private, external = (cloud.forge.release(name, "v1.0.0", files) for name in ("private", "external"))
    own = {"name": "own", "source": f"git::{external}.git//modules/demo/thing", "version": "v1.0.0"}
    one = terraform_step("one")
    one["modules"].append({**own, "http_username": "us", "http_password": module})
    on_google = {
        **google.settings,
        "prefix": "gcp",
        "config_root": "salt://infralib",
        "sources": [{"url": private, "ca_file": "git.pem", "username": "me", "password": source}],
        "steps": [one],
    }
    on_aws = {key: cloud.settings[key] for key in cloud.aws.settings} | {
        "config": "salt://infralib/config.yaml"
    }
    shared = {
        "git_token": token,
        "git_token_host": urlsplit(cloud.forge.url).netloc,
        "env": {"TF_VAR_token": mark("variable")},
        "accounts": {"aws": on_aws, "google": on_google},
    }
    lab.site.merge_pillar("infralib", {"infralib": dict.fromkeys(on_aws) | shared})
    mark("Google key", json.loads(google.key_file.read_text())["private_key"].splitlines()[2])
    lab.site.env |= google.environ
    lab.site.restart(estate.MINION)


def plant_hosts(lab, mark):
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
def planted_kubernetes(lab, mark):
    """With a Helm repository that wants its password."""
    password, authority, controller = mark("Helm password"), CertificateAuthority(), lab.cluster.controller
    login = "Basic " + base64.b64encode(f"me:{password}".encode()).decode()
    entry = {"apiVersion": "v2", "name": "hello", "version": "1.0.0", "urls": ["hello-1.0.0.tgz"]}
    index = yaml.safe_dump({"apiVersion": "v1", "entries": {"hello": [entry]}}).encode()

    def answer(request):
        if request.headers.get("Authorization") != login:
            return Response(401)
        return Response(200, index if request.path == "/index.yaml" else build_chart("1.0.0"))

    with Server(answer, authority) as server:
        controller.relay(server.port)
        controller.write("/root/charts.pem", authority.pem)
        ours = {"url": server.url, "username": "me", "password": password, "ca_file": "/root/charts.pem"}
        hello = {"chart": "ours/hello", "values": {"password": mark("Helm value")}}
        lab.cluster.declare(
            helm={"repositories": {"ours": ours}, "releases": {"hello": hello}},
            docker_http_proxy=f"http://me:{mark('HTTP proxy password')}@127.0.0.1:9",
            docker_https_proxy=f"http://me:{mark('HTTPS proxy password')}@127.0.0.1:9",
        )
        yield


def declared_secrets(lab):
    """Each secret of the lab's pillar, after its field. The path to OpenTofu's settings is none."""
    return [
        (field, value)
        for file in lab.site.pillar.glob("*.sls")
        for field, value in secrets_in(yaml.safe_load(file.read_text()))
        if value != lab.infralib.settings["env"]["TF_CLI_CONFIG_FILE"]
    ]


def files(folder):
    found = {}
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # the daemons still run
            found |= {str(path): path.read_bytes()} if path.is_file() else {}
    return found


def written_files(lab):
    """What the daemons and the pack have written, on the master, the minions and the hosts."""
    root = lab.site.root
    places = files(root / "logs") | files(root / "daemons")
    # Salt's own minion_data_cache, where the master keeps each minion's whole pillar.
    for name in files(root / "daemons/master/var/cache/salt/master/pillar"):
        del places[name]
    for name in ("events", "plan.html", "first.json", estate_story.SAVED):
        places[name] = (root / name).read_bytes()
    for name in estate.NODES:
        places[f"the commands of {name}"] = "\n".join(node_host.command_lines(root / "nodes" / name)).encode()
    for name, host in (lab.deployd.hosts | lab.cluster.hosts).items():
        for folder in ("/var/log/salt", "/var/cache/salt", "/var/lib/saltext-estate"):
            places |= files(host.path(folder))
        places[f"the journal of {name}"] = host.run("journalctl", "--no-pager", "--all").out.encode()
    # The playbook's file, whose format holds the proxies' URLs whole.
    private = lab.cluster.controller.path("/var/lib/saltext-estate/k8s_bringup/last_bootstrap_config.yml")
    assert private.stat().st_mode & 0o077 == 0
    del places[str(private)]
    return places
