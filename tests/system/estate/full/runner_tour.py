"""Runs a dry highstate and each runner that the demo leaves out. No managed system changes."""

import json

COMMANDS = (
    "estate.validate",
    "estate.status",
    "estate.history",
    "estate.doctor",
    "estate.stages",
    "estate.show first.json",
    "estate.download first.json",
    "estate.forget nodegrid:con-2 test=True",
    "nodegrid.call con-2 get_settings /settings/date_and_time",
    "nodegrid.drift",
    "nodegrid.inventory",
    "nodegrid.backup",
    "nodegrid.restore con-2 test=True",
    "nodegrid.adopt con-2 adopted test=True",
    "nodegrid.apply con-2",
    "nodegrid.provision con-2 test=True",
    "nodegrid.rotate_password con-2 test=True",
    "deployd.fleet",
    "deployd.rollout test=True",
    "k8s_bringup.status",
    "k8s_bringup.run test=True",
    "rancher.provision test=True",
    "rancher.snapshot workers test=True",
    "infralib.validate account=aws",
    "infralib.render account=aws",
    "infralib.plan account=aws",
    "infralib.status account=aws",
    "infralib.outputs account=aws",
    "infralib.pending account=aws",
    "infralib.list_custom account=aws",
)


def run_every_runner(site):
    """Run ``COMMANDS`` and a dry highstate, and return what they printed."""
    site.merge_pillar("estate", {"nodegrid": {"fleet": {"backups": str(site.root / "backups")}}})
    output = []
    for command in COMMANDS:
        arguments = (
            command.replace(" adopted", f" {site.root}/adopted")
            .replace(" first.json", f" {site.root}/first.json")
            .split()
        )
        process = site.run("salt-run", *arguments, "--out=json")
        assert json.loads(process.stdout)["results"], f"{command}: {process.stdout}"
        output += [process.stdout, process.stderr]
    highstate = site.run("salt", "*", "state.apply", "test=True")
    return [*output, highstate.stdout, highstate.stderr]
