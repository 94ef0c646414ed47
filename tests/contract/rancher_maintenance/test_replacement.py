"""Replacing nodes under their own names."""

import pytest

from tests.contract.contract import comments, listed

from .site import SERVER, WORKER

pytestmark = [pytest.mark.system, pytest.mark.xdist_group("replacement of rancher nodes")]


def replacement_events(name):
    return [f"ready {name}-temp", f"removed {name}", f"ready {name}", f"removed {name}-temp"]


class TestReplacement:
    nodes = {"cp-1": SERVER, "w-1": WORKER}

    def test_it_needs_consent_and_a_saved_plan(self, site):
        site.proxmox_pillar["defaults"]["template"] = "debian-next"
        assert "add it to pillar proxmox_vm:allow_replace" in site.refusal()
        site.proxmox_pillar["allow_replace"] = list(self.nodes)
        before = site.write_count()
        assert "To replace it, save a plan" in site.highstate()
        assert site.estate.run("estate.apply").status == "ok"
        assert site.estate.run("rancher.provision", manager="infra").status == "ok"
        assert site.write_count() == before

    def test_each_new_node_is_ready_before_the_old_one_goes(self, site):
        for name in self.nodes:
            site.add_host(f"{name}-temp")
        site.vms["w-1"]["cloud_init"] = {"ipconfig": "ip=192.0.2.11/24"}
        site.proxmox_pillar["temporary_ipconfig"] = "ip=192.0.2.99/24"
        boot = site.proxmox.on_start
        addresses = {}
        site.proxmox.on_start = lambda name: (
            addresses.update({name: site.vm(name).config.get("ipconfig0")}),
            boot(name),
        )
        site.take_events()
        assert site.converge() == {
            f"{kind}:{name}": "replace" for kind in ("node", "vm") for name in self.nodes
        }
        assert site.take_events("ready", "removed") == [
            *replacement_events("cp-1"),
            *replacement_events("w-1"),
        ]
        assert (addresses["w-1-temp"], addresses["w-1"]) == ("ip=192.0.2.99/24", "ip=192.0.2.11/24")
        assert site.names() == ["cp-1", "w-1"]
        assert "template=debian-next" in site.vm("cp-1").config["description"]

    def test_other_roles_replace_a_node_despite_a_kill(self, site):
        site.nodes["cp-1"] = [*SERVER, *WORKER]
        site.take_events()
        site.apply_with_kills(7)
        assert site.take_events("ready", "removed") == replacement_events("cp-1")
        assert site.manager["rancher.nodes"]("workers")["cp-1"]["roles"] == [*SERVER, *WORKER]
        assert site.names() == ["cp-1", "w-1"]

    def test_a_template_that_does_not_come_up_leaves_the_old_node_and_can_be_taken_back(self, site):
        old_vm = site.vm("w-1")
        site.vms["w-1"]["template"] = "debian"
        site.estate.silent_minions.add("w-1-temp")
        site.timeouts["minions"] = 1
        site.plan()
        assert "The replacement of w-1 is unfinished" in "".join(comments(site.apply()))
        assert "The replacement of w-1 is unfinished" in site.highstate()
        del site.vms["w-1"]["template"]
        assert site.converge() == {"node:w-1-temp": "delete", "key:w-1-temp": "delete"}
        assert (site.names(), site.vm("w-1")) == (["cp-1", "w-1"], old_vm)
        site.timeouts["minions"] = 30
        site.estate.silent_minions.remove("w-1-temp")

    def test_an_edit_during_the_apply_stops_it_and_a_rerun_checks_the_old_vm_again(self, site):
        old_vm = site.vm("w-1")
        boot = site.proxmox.on_start

        def edit_and_boot(name):
            site.vms["w-1"]["cores"] = 7
            site.estate.run("estate.stages")  # this writes the pillar
            boot(name)

        site.vms["w-1"]["template"] = "debian"
        site.proxmox.on_start = edit_and_boot
        site.plan()
        assert "The replacement of w-1 is unfinished" in "".join(comments(site.apply()))
        site.proxmox.on_start = boot
        assert site.vm("w-1") is old_vm
        assert "The old node is still there." in "".join(listed(site.plan(), "notes"))
        old_vm.config["protection"] = "1"
        assert "It is protected" in site.refusal()
        del old_vm.config["protection"]
        site.converge()
        assert site.vm("w-1").config["cores"] == "7"

    def test_a_dead_node_needs_no_temporary_one(self, site):
        site.set_power("w-1", False)
        site.estate.silent_minions.remove("w-1")
        site.vms["w-1"]["template"] = "debian-next"
        site.take_events()
        site.converge()
        assert site.take_events("ready", "removed") == ["removed w-1", "ready w-1"]
        site.vms["w-1"]["template"] = "debian"

    @pytest.mark.parametrize(
        ("keys", "message"),
        [
            ({"template": "ubuntu"}, "There is no template ubuntu"),
            ({"settings": {"scsi1": "shared:vm-500-disk-1"}}, "which would be deleted or shared"),
            (
                {"cloud_init": {"custom": "network=local:snippets/w-1.yaml"}},
                "may set its name or its address",
            ),
        ],
    )
    def test_what_cannot_work_is_refused_in_the_plan(self, site, keys, message):
        site.vms["w-1"] = {"template": "debian"} | keys
        assert message in site.refusal()

    def test_a_vm_that_has_the_temporary_name_is_safe(self, site):
        site.vms["w-1"] = {"template": "debian"}
        site.proxmox.add_vm(700, "w-1-temp")
        assert "needs a temporary VM w-1-temp. That name is taken" in site.refusal()


@pytest.mark.long
class TestEveryKillPoint(TestReplacement):
    pass
