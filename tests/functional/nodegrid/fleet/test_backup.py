"""nodegrid.backup, restore and adopt. The tests check the emulated device, and git itself."""

import dataclasses
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import salt.loader

from estate_lab.nodegrid.quirks import Quirks
from estate_lab.nodegrid.settings.editing import hash_password, rename_device
from estate_lab.nodegrid.terminal import render
from estate_lab.site import write_yaml
from saltext_estate.core.host.file_io import DamagedFileError
from saltext_estate.nodegrid.backup import backup_file
from saltext_estate.nodegrid.backup.git_repository import BackupRepository
from tests.support import PASSWORD

INPUT = "ipv4_firewall/chains/INPUT"
SERVERS = "authentication/servers"
SNMP = "snmp/v1_v2_v3"
SUBNET = "dhcp_server/192.0.2.0|255.255.255.0"
RADIUS = {"method": "radius", "remote_server": "192.0.2.9", "fallback_if_denied_access": "yes"}
V3 = {"version": "version_3", "username": "mon_3", "security_level": "authnopriv"}
STATIC = {"ipv4_mode": "static", "ipv4_bitmask": "8"}
MANY_SETTINGS = {
    "system_preferences": {
        "enable_banner": "yes",
        "banner": "  {% if x %} Zürich 東京\r\n\r\n# 'keep' out: {{ 7 }}",
        "revision_tag": "007",
        "address_location": "12:30",
        "help_url": "off",
        "coordinates": "1.10",
    },
    "snmp/system": {"syscontact": 'the "night" shift; {# ', "syslocation": "null"},
    "hosts/192.0.2.4": {"ip_address": "192.0.2.4", "hostname": "yes"},
    "authorization/ops": {"name": "ops"},
    "authorization/ops/profile": {"manage_devices_permissions": "yes", "manage_devices_logging": "yes"},
    "authorization/ops/devices/ttyS1": {"session": "read-only"},
    "local_accounts/bob": {"username": "bob", "password": hash_password("hush-bob"), "user_group": "ops"},
    "ntp_authentication/7": {"key_number": "7", "password": "hush-ntp"},
    "network_connections/V10": {"name": "V10", "type": "vlan", "vlan_id": "10"},
    "network_connections/ETH1": {**STATIC, "ipv4_address": "198.51.100.7"},
    "auditing/destinations/syslog": {"ipv4_remote_server": "yes", "ipv4_address": "192.0.2.5"},
    f"{SERVERS}/1": {**RADIUS, "radius_secret": "hush-radius"},
    f"{SERVERS}/2": {"method": "local"},
    f"{SNMP}/hush-community_default": {"community": "hush-community"},
    f"{SNMP}/mon_3": {**V3, "authentication_password": "hush-v3"},
    "devices/ttyS2/access": {"baud_rate": "115200", "description": "~"},
    "devices/ttyS2/custom_fields/rack": {"field_name": "rack", "field_value": "0x1F"},
    "devices/ilo1/access": {"name": "ilo1", "type": "ilo", "ip_address": "192.0.2.6", "password": "hush-ilo"},
    "wireguard/wg0/interfaces": {
        "interface_name": "wg0",
        "keypair": "input_manually",
        "private_key": "hush-wg",
    },
    "wireguard/wg0/peers/hub": {"peer_name": "hub", "allowed_ips": "10.0.0.0/8"},
    f"{SUBNET}/settings": {"subnet": "192.0.2.0", "netmask": "255.255.255.0", "domain": "example.org"},
    f"{SUBNET}/network_range/192.0.2.10|192.0.2.19": {
        "ip_address_start": "192.0.2.10",
        "ip_address_end": "192.0.2.19",
    },
    f"{SUBNET}/hosts/1:[pdu]": {
        "hostname": "pdu",
        "hw_address": "02:00:00:00:00:01",
        "ip_address": "192.0.2.2",
    },
    f"{SUBNET}/hosts/2:[ups]": {
        "hostname": "ups",
        "hw_address": "02:00:00:00:00:02",
        "ip_address": "192.0.2.3",
    },
    "dhcp_server/2001:db8::|64/settings": {"protocol": "dhcp6", "prefix": "2001:db8::", "length": "64"},
    "auto_discovery/hostname_detection/string_settings/probe.1": {"string": "\\r"},
    "ipv4_firewall/chains/MINE": {"chain": "MINE"},
    "ipv4_firewall/chains/MINE/0": {"target": "LOG"},
    f"{INPUT}/1": {"target": "DROP", "protocol": "tcp", "destination_port": "23"},
    f"{INPUT}/2": {"target": "DROP", "protocol": "udp", "destination_udp_port": "69"},
}
SECRETS = {
    "local_accounts/bob": {"password": "hush-bob"},
    "ntp_authentication/7": {"password": "hush-ntp"},
    SERVERS: [{**RADIUS, "radius_secret": "hush-radius"}],
    SNMP: [{"community": "hush-community"}, {**V3, "authentication_password": "hush-v3"}],
    "devices/ilo1/access": {"password": "hush-ilo"},
    "wireguard/wg0/interfaces": {"private_key": "hush-wg"},
}


def set_settings(device, settings):
    for path, values in settings.items():
        device.settings[f"/settings/{path}"] = values
    return device


def active_settings(device):
    """Return every active field with its unmasked value, except those that differ between any two units."""
    return {
        (path, name): value
        for path, entry in device.tree.walk("/settings")
        for name, value in entry.values.items()
        if entry.active(name)
        and name not in ("ssh_tcp_port", "hash_format_password")
        and not value.startswith("$")
    }


@pytest.fixture
def repo(fleet):
    fleet.settings["backups"] = str(fleet.folder / "backups")
    return fleet.folder / "backups"


def git(repo, *args):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
    argv = ["git", "-C", repo, "-c", "user.name=u", "-c", "user.email=u@example.org", *args]
    return subprocess.run(argv, check=True, capture_output=True, text=True, env=env).stdout


def confirm_restore(fleet, name, **options):
    """Do the dry run, confirm it, and return the device's row."""
    dry_run = fleet.restore(name, **options)
    assert dry_run.status == "pending", dry_run
    real_run = fleet.restore(name, confirm=dry_run.results[name]["confirm"], **options)
    assert real_run.status == "ok", real_run.results[name]["comment"]
    assert real_run.results[name]["changes"] == dry_run.results[name]["changes"]
    assert "hush" not in f"{dry_run}{real_run}"
    return real_run.results[name]


def test_a_backup_has_no_secret_and_no_noise_and_outlives_its_device(fleet, repo, monkeypatch):
    monkeypatch.setenv("PLACE", "hush-sdb")
    device = set_settings(
        fleet.add("a", {"settings": {"network_settings": {"dns_proxy": "sdb://store/PLACE"}}}), MANY_SETTINGS
    )
    set_settings(
        device, {"date_and_time": {"date_and_time": "manual"}, "network_settings": {"dns_proxy": "hush-sdb"}}
    )
    set_settings(device, {"system_preferences": {"help_url": "https://me:hush-url@example.org/"}})
    fleet.add("b")
    assert fleet.backup(test=True).status == "changes"
    assert not repo.exists()
    assert fleet.backup().status == "ok"
    assert repo.stat().st_mode & 0o777 == 0o700
    history = git(repo, "log", "-p")
    assert "+/settings/devices/ttyS2/access baud_rate=115200\n" in history
    assert not [word for word in ("hush", "$6$", PASSWORD) if word in history]

    set_settings(device, {"date_and_time": {"second": "59"}})
    device.quirks = dataclasses.replace(Quirks.seeded(3), exports_port_name=True)
    assert fleet.backup().results["a"]["status"] == "unchanged"
    assert git(repo, "rev-list", "--count", "HEAD") == "1\n"

    set_settings(device, {"date_and_time": {"zone": "utc-3"}})
    fleet.pillar["b"]["proxy"]["port"] = 1
    report = fleet.backup()
    assert (report.failed, report.results["a"]["comment"]) == (["b"], "date_and_time zone")
    assert git(repo, "show", "--format=", "--numstat") == "1\t1\ta.nodegrid\n"
    assert git(repo, "ls-files") + git(repo, "status", "--short") == "a.nodegrid\nb.nodegrid\n"


@pytest.mark.parametrize("end", [0, 30, -1])
def test_an_export_that_is_cut_short_is_no_backup(fleet, repo, monkeypatch, end):
    fleet.add("a")
    real_export_lines = render.export_lines

    def truncated_export_lines(device, path, *args):
        return list(real_export_lines(device, path, *args))[: end if path == "/settings" else None]

    monkeypatch.setattr(render, "export_lines", truncated_export_lines)
    assert ("cut short" if end else "empty") in fleet.backup().results["a"]["comment"]
    assert not repo.exists()


def test_the_users_own_work_hooks_and_leftovers_do_not_matter(fleet, repo, monkeypatch):
    device = fleet.add("a")
    repo.mkdir()
    git(repo, "init", "-b", "users")
    git(repo, "config", "commit.gpgsign", "true")
    for name, text in {"notes": "mine", ".gitignore": "*.nodegrid", ".git/estate-index.lock": ""}.items():
        (repo / name).write_text(text)
    git(repo, "add", "notes")
    for hook in ("pre-commit", "reference-transaction"):
        (repo / ".git/hooks" / hook).write_text("#!/bin/sh\nexit 1\n")
        (repo / ".git/hooks" / hook).chmod(0o755)
    (repo / ".git/refs/heads/users.lock").touch()
    os.utime(repo / ".git/refs/heads/users.lock", (0, 0))
    monkeypatch.setenv("GIT_INDEX_FILE", str(repo / "elsewhere"))
    assert fleet.backup().status == "ok"
    assert git(repo, "status", "--short") == "A  notes\n?? .gitignore\n"

    (repo / ".git/index.lock").touch()
    set_settings(device, {"date_and_time": {"zone": "utc-3"}})
    assert "index.lock" in fleet.backup().summary
    assert "zone=utc-3" in git(repo, "show", "users:a.nodegrid")


def test_runs_at_once_and_odd_ids_lose_nothing(repo):
    ids = ["../up", "-x", ".git", 'a "b"\n', "é/ü", "a%20b", "a b", *(f"con-{n}" for n in range(150))]
    names = [backup_file.file_name(device_id) for device_id in ids]

    def commit_batch(batch):
        repository = BackupRepository(repo)
        with repository.lock_for_writing():
            for name in batch:
                repository.write_file(name, f"{name}\n")
            repository.commit(repository.resolve_commit(), batch, "Backup")

    with ThreadPoolExecutor() as pool:
        list(pool.map(commit_batch, [names[start::3] for start in range(3)]))
    assert list(BackupRepository(repo).read_files("HEAD", [*names, "none"])) == [
        *(f"{name}\n" for name in names),
        None,
    ]
    assert len(list(repo.glob("*.nodegrid"))) == len(ids)


@pytest.mark.parametrize("seed", range(2))
def test_a_restore_undoes_what_was_changed_added_and_removed(fleet, repo, seed):
    device = set_settings(fleet.add("a", quirks=Quirks.seeded(seed)), MANY_SETTINGS)
    settings_before = active_settings(device)
    fleet.backup()
    assert fleet.restore("a").status == "ok"
    tacacs = {**RADIUS, "method": "tacacs+", "remote_server": "192.0.2.1", "tacacs_plus_secret": "hush-new"}
    later_settings = {
        "system_preferences": {"enable_banner": "no"},
        "network_settings": {"dns_proxy": "set-since"},
        "network_connections/ETH1": {"ipv4_mode": "dhcp", "ipv4_gateway": "198.51.100.1"},
        "network_connections/V20": {"name": "V20", "type": "vlan", "vlan_id": "20"},
        "authorization/new": {"name": "new"},
        "local_accounts/eve": {"username": "eve", "password": hash_password("hush"), "user_group": "new"},
        "devices/ttyS1/custom_fields/x": {"field_name": "x"},
        f"{SERVERS}/1": tacacs,
        f"{SERVERS}/2": MANY_SETTINGS[f"{SERVERS}/1"],
        f"{SERVERS}/3": {"method": "local"},
        f"{SNMP}/hush-community_default": {"access_type": "read_and_write"},
        f"{SNMP}/hush-more_192.0.2.8": {"community": "hush-more", "source": "192.0.2.8"},
        f"{INPUT}/1": {"protocol": "icmp", "source_net4": "192.0.2.0/24"},
        f"{INPUT}/3": {"target": "LOG"},
        "ipv6_nat/chains/POSTROUTING/0": {"target": "MASQUERADE"},
        "ipv6_firewall/chains/NEW": {"chain": "NEW"},
    }
    del set_settings(device, later_settings).tree.children["hosts"].children["192.0.2.4"]
    fleet.backup()
    row = confirm_restore(fleet, "a", revision="HEAD~1")
    assert active_settings(device) == settings_before
    assert (row["left"], row["missing_secrets"]) == ([], [])
    assert "/settings/local_accounts/bob password" in row["kept_secrets"]


def test_only_the_changes_that_were_shown_are_made(fleet, repo):
    device = fleet.add("a")
    fleet.backup()
    set_settings(device, {"date_and_time": {"zone": "utc-3"}})
    dry_run = fleet.restore("a", test=True)
    token = dry_run.results["a"]["confirm"]
    assert dry_run.results["a"]["changes"] == {
        "/settings/date_and_time": {"zone": {"old": "utc-3", "new": "utc"}}
    }
    assert dry_run.status == fleet.restore("a", confirm=token, test=True).status == "changes"
    set_settings(device, {"date_and_time": {"zone": "utc-4"}})
    assert "Run it again without confirm" in fleet.restore("a", confirm=token).results["a"]["comment"]

    set_settings(device, {"date_and_time": {"zone": "utc"}, f"{INPUT}/0": {"description": "since"}})
    token = fleet.restore("a").results["a"]["confirm"]
    device.rival = {f"/settings/{INPUT}/1": {"target": "LOG"}}
    device.faults.rival_before = "config_start"
    device.faults.skipped_matches = 6  # those around the three exports
    assert "since the dry run" in fleet.restore("a", confirm=token).results["a"]["comment"]
    assert [rule["description"] for rule in device.items(f"/settings/{INPUT}").values()] == ["since", ""]


@pytest.mark.parametrize("is_missing", [False, True], ids=["edited field", "namesake"])
def test_a_restore_keeps_what_another_user_wrote_after_its_comparison(fleet, repo, is_missing):
    path = "/settings/hosts/192.0.2.4"
    device = fleet.add("a")
    device.settings[path] = {"ip_address": "192.0.2.4", "hostname": "saved"}
    fleet.backup()
    if is_missing:
        device.tree.find(["hosts"]).delete("192.0.2.4")
    else:
        device.settings[path] = {"hostname": "reviewed"}
    token = fleet.restore("a").results["a"]["confirm"]
    device.rival = {path: {"ip_address": "192.0.2.4", "hostname": "rival"}}
    device.faults.rival_before = "config_start"
    device.faults.skipped_matches = 4  # those around the comparison's two exports
    comment = fleet.restore("a", confirm=token).results["a"]["comment"]
    assert device.settings[path]["hostname"] == "rival"
    assert f"{path} hostname changed since the dry run" in comment


def test_a_replacement_gets_all_but_the_lost_secrets_and_then_those_from_pillar(fleet, repo):
    old_device = set_settings(fleet.add("old", ports=5), MANY_SETTINGS)
    set_settings(old_device, {"network_connections/ETH0": {**STATIC, "ipv4_address": old_device.host}})
    fleet.backup("old")
    new_device = fleet.add("new", version="6.0.1")
    host = new_device.host
    password = new_device.settings["/settings/local_accounts/admin"]["password"]
    other_server = {**RADIUS, "remote_server": "192.0.2.99", "radius_secret": "hush-other"}
    fleet.pillar["new"]["nodegrid"] = {"settings": {SERVERS: [other_server]}}
    row = confirm_restore(fleet, "new", source="old")
    assert row["missing_secrets"] == [
        f"/settings/{SERVERS}/1 radius_secret (item not created)",
        "/settings/devices/ilo1/access password",
        "/settings/local_accounts/bob password (item not created)",
        "/settings/ntp_authentication/7 password (item not created)",
        f"/settings/{SNMP}/********_default community (item not created)",
        f"/settings/{SNMP}/mon_3 authentication_password (item not created)",
        "/settings/wireguard/wg0/interfaces private_key (item not created)",
    ]
    assert "/settings/devices/ttyS5: this unit has no such port" in row["left"]
    assert any("ETH0 ipv4_mode, ipv4_address" in line for line in row["left"])

    fleet.pillar["new"]["nodegrid"] = {"settings": SECRETS}
    assert confirm_restore(fleet, "new", source="old")["missing_secrets"] == []
    differing = {
        path
        for (path, _), _ in active_settings(old_device).items() ^ active_settings(new_device).items()
        if "ttyS5" not in path
    }
    assert differing == {"/settings/network_connections/ETH0"}
    assert new_device.accepts("bob", "hush-bob")
    assert (new_device.host, new_device.settings["/settings/local_accounts/admin"]["password"]) == (
        host,
        password,
    )


def test_communities_of_one_source_keep_their_own_rights(fleet, repo):
    def community(name, access):
        return {f"{SNMP}/hush-{name}_default": {"community": f"hush-{name}", "access_type": access}}

    device = fleet.add("a", {"settings": {SNMP: [{"community": "hush-w"}]}})
    set_settings(device, community("r", "read_only") | community("w", "read_and_write"))
    fleet.backup()
    set_settings(device, community("new", "read_only") | {"date_and_time": {"zone": "utc-3"}})
    row = confirm_restore(fleet, "a")
    assert list(row["changes"]) == ["/settings/date_and_time"]
    assert row["left"] == [f"/settings/{SNMP}/********_default: it may be a community of the backup"]


def test_a_default_that_a_new_item_starts_with_is_named_and_then_cleared(fleet, repo):
    ilo = "devices/ilo1/access"
    device = set_settings(
        fleet.add("a"), {ilo: {**MANY_SETTINGS[ilo], "password": "", "escape_sequence": ""}}
    )
    fleet.backup()
    del device.tree.children["devices"].children["ilo1"]
    assert confirm_restore(fleet, "a")["left"] == [f"/settings/{ilo}: still differs. Restore once more"]
    assert confirm_restore(fleet, "a")["left"] == []
    assert device.settings[f"/settings/{ilo}"]["escape_sequence"] == ""


def test_dhcp_is_restored_from_a_backup_that_has_the_devices_names_for_hosts(fleet, repo):
    device = set_settings(
        fleet.add("a"), {path: MANY_SETTINGS[path] for path in MANY_SETTINGS if "dhcp" in path}
    )
    before = active_settings(device)
    fleet.backup()
    file = repo / "a.nodegrid"
    text = file.read_text()
    assert f"/settings/{SUBNET}/hosts/ups ip_address=192.0.2.3\n" in text
    assert ":[" not in text
    blank_row = "/settings/dhcp_server/2001:db8::|64/hosts/:[] hostname=\n"
    file.write_text(
        text.replace("hosts/pdu", "hosts/1:[pdu]").replace("hosts/ups", "hosts/2:[ups]") + blank_row
    )
    git(repo, "commit", "-am", "As an earlier release wrote it")
    device.tree.find([*SUBNET.split("/"), "hosts"]).delete("2:[ups]")
    later_settings = {
        f"{SUBNET}/hosts/2:[new]": {"hostname": "new", "ip_address": "192.0.2.3"},
        f"{SUBNET}/network_range/192.0.2.30|192.0.2.39": {"ip_address_start": "192.0.2.30"},
        "dhcp_server/10.0.0.0|255.0.0.0/settings": {"subnet": "10.0.0.0", "netmask": "255.0.0.0"},
    }
    set_settings(device, later_settings)
    assert confirm_restore(fleet, "a")["left"] == []
    assert active_settings(device) == before


def test_grants_follow_their_port_or_are_left_with_it(fleet, repo):
    grants = "authorization/user/devices"
    old_device = set_settings(fleet.add("old", ports=5), {f"{grants}/ttyS{port}": {} for port in (1, 5)})
    rename_device(old_device.tree, "ttyS1", "core")
    fleet.backup("old")
    new_device = fleet.add("new")
    confirm_restore(fleet, "new", source="old")
    assert [
        new_device.settings[f"/settings/devices/{name}/access"]["port_name"]
        for name in new_device.items(f"/settings/{grants}")
    ] == ["ttyS1"]


def test_a_backup_of_other_firmware_or_with_a_lock_out_does_no_harm(fleet, repo):
    device = fleet.add("a", {"rollback_timeout": 30}, {"timeouts": {"connect": 2}}, speed=30)
    fleet.backup()
    file = repo / "a.nodegrid"
    text = file.read_text().replace("5.8.2", "5.6.9").replace("zone=utc", "zone=utc-3")
    text = text.replace("devices/ttyS1/", "devices/core/").replace("access name=ttyS1", "access name=core")
    text = text.replace("core/access baud_rate=9600", "core/access baud_rate=19200")
    file.write_text(f"{text}/settings/gone x=1\n/settings/snmp/gone x=1\n/settings/services gone=yes\n")
    with file.open("a") as backup:
        backup.write(f"/settings/{INPUT}/0 gone=192.0.2.1\n")
    git(repo, "commit", "-am", "Older")
    assert sorted(confirm_restore(fleet, "a")["left"]) == [
        "/settings/gone: this firmware has no such section",
        f"/settings/{INPUT}: rule 0 would lose its gone",
        "/settings/services gone: this firmware has no such field",
        "/settings/snmp/gone: this firmware has no such page",
    ]
    assert device.settings["/settings/devices/core/access"]["baud_rate"] == "19200"

    file.write_text(text.replace("servers/1 status=enabled", "servers/1 status=disabled"))
    git(repo, "commit", "-am", "No logins")
    token = fleet.restore("a").results["a"]["confirm"]
    assert "fresh login failed" in fleet.restore("a", confirm=token).results["a"]["comment"]
    assert device.accepts("admin", PASSWORD)


def test_a_restore_from_nothing_usable_never_reaches_the_device(fleet, repo):
    device = fleet.add("a")
    assert "no backup yet" in fleet.restore("a").summary
    fleet.backup()
    logins = device.logins
    assert "no revision --all" in fleet.restore("a", revision="--all").summary
    assert "no backup of b" in fleet.restore("a", source="b").summary
    for text, message in (("format 1\nwhat\n", "line 2"), ("format 2\n", "later saltext-estate")):
        (repo / "a.nodegrid").write_text(f"# Nodegrid backup, {text}")
        git(repo, "commit", "-am", "Edited")
        assert message in fleet.restore("a").summary
    assert device.logins == logins
    assert fleet.backup().failed == ["a"]


def overwrite(path, text):
    path.unlink()
    path.write_text(text)


def newest_commit(repo):
    commit = git(repo, "rev-parse", "HEAD").strip()
    return repo / ".git/objects" / commit[:2] / commit[2:]


DAMAGE = {
    "empty HEAD": lambda repo: overwrite(repo / ".git/HEAD", ""),
    "no HEAD": lambda repo: (repo / ".git/HEAD").unlink(),
    "empty branch": lambda repo: overwrite(repo / ".git/refs/heads/main", ""),
    "no branch": lambda repo: (repo / ".git/refs/heads/main").unlink(),
    "empty commit": lambda repo: overwrite(newest_commit(repo), ""),
    "no commit": lambda repo: newest_commit(repo).unlink(),
    "no objects": lambda repo: shutil.rmtree(repo / ".git/objects"),
    "no .git": lambda repo: shutil.rmtree(repo / ".git"),
    "config": lambda repo: overwrite(repo / ".git/config", "[core"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_repository_is_not_taken_for_an_empty_one(repo, damage):
    repository = BackupRepository(repo)
    with repository.lock_for_writing():
        repository.write_file("a.nodegrid", "text\n")
        repository.commit(repository.resolve_commit(), ["a.nodegrid"], "Backup")
    assert repository.resolve_commit("HEAD~1") is None
    DAMAGE[damage](repo)
    with pytest.raises(DamagedFileError, match="is damaged"):
        repository.resolve_commit()
    with pytest.raises(DamagedFileError, match="is damaged"), repository.lock_for_writing():
        repository.resolve_commit()


def test_the_runners_report_a_damaged_repository(fleet, repo):
    fleet.add("a")
    fleet.backup()
    DAMAGE["empty branch"](repo)
    for report in (fleet.restore("a"), fleet.backup(test=True), fleet.backup()):
        assert (report.status, f"{repo} is damaged" in report.summary) == ("failed", True)


def test_adopted_pillar_applies_with_no_change_and_no_warning(fleet):
    names = [f"con{seed}.ams" for seed in range(4)]
    for seed, name in enumerate(names):
        device = set_settings(fleet.add(name, quirks=Quirks.seeded(seed)), MANY_SETTINGS)
    set_settings(
        device, {f"{INPUT}/1": {"description": "a \"b\" 'c'"}, "snmp/system": {"syslocation": "sdb://a/b"}}
    )
    fleet.write()
    folder = fleet.folder / "pillar/adopted"
    top = fleet.folder / "pillar/top.sls"
    for name in names:
        (top.parent / f"{name}.sls").rename(top.parent / f"{name[:4]}.sls")
    write_yaml(top, {"base": {name: [name[:4]] for name in names}})
    runner = salt.loader.runner(fleet.opts())
    assert runner["nodegrid.adopt"]("*", str(folder), test=True)["status"] == "changes"
    assert not folder.exists()
    rows = runner["nodegrid.adopt"]("*", str(folder))["results"]
    assert "/settings/local_accounts/bob password" in rows[names[0]]["secrets_left_out"]
    assert [len(rows[name]["left"]) for name in names] == [0, 0, 0, 2]
    file = folder / "con0_ams.sls"
    assert not [word for word in ("hush", "$6$", "****") if word in file.read_text()]

    write_yaml(top, {"base": {name: [name[:4], f"adopted.{name[:4]}_ams"] for name in names}})
    set_settings(fleet.devices[names[1]], {"system_preferences": {"revision_tag": "7"}})
    rows = runner["nodegrid.drift"]()["results"]
    changed = {"/settings/system_preferences": {"revision_tag": {"old": "7", "new": "007"}}}
    assert rows.pop(names[1])["changes"] == changed
    assert [(row.get("status"), row["comment"]) for row in rows.values()] == [("clean", "")] * 3


def test_adopt_keeps_a_file_that_differs(fleet):
    fleet.add("a")
    file = fleet.folder / "adopted/a.sls"
    assert fleet.adopt("a", str(file.parent)).results["a"]["status"] == "new"
    assert fleet.adopt("a", str(file.parent)).results["a"]["status"] == "unchanged"
    adopted = file.read_text()
    file.write_text("mine: 1\n")
    assert "a.sls.new" in fleet.adopt("a", str(file.parent)).results["a"]["comment"]
    assert (file.read_text(), file.with_name("a.sls.new").read_text()) == ("mine: 1\n", adopted)


def test_an_item_with_a_space_in_its_name_is_backed_up_restored_and_adopted(fleet, repo):
    rack = "devices/ttyS2/custom_fields/my rack"
    community = f"{SNMP}/hush hush_default"
    device = set_settings(fleet.add("a"), {rack: {"field_name": "my rack", "field_value": "a b=c"}})
    set_settings(device, {community: {"community": "hush hush"}})
    fleet.backup()
    text = (repo / "a.nodegrid").read_text()
    assert (f'# "/settings/{rack}" field_value="a b=c"\n' in text, "hush" in text) == (True, False)
    set_settings(device, {rack: {"field_value": "7"}, "date_and_time": {"zone": "utc-3"}})
    assert "my rack field_value" in fleet.backup().results["a"]["comment"]
    assert confirm_restore(fleet, "a", revision="HEAD~1")["left"] == []
    assert device.settings[f"/settings/{rack}"]["field_value"] == "a b=c"
    adopted = fleet.adopt("a", str(fleet.folder / "adopted")).results["a"]
    assert (adopted["left"], "hush" in str(adopted)) == ([], False)
    assert rack in (fleet.folder / "adopted/a.sls").read_text()
