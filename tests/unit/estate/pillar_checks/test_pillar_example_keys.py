"""``pillar.example`` is valid, and shows every key of every system."""

import salt.utils.yaml

from saltext_estate.core.config.validation import to_plain_data
from saltext_estate.core.providers.discovery import all_providers
from saltext_estate.deployd.config import DeploydConfig
from saltext_estate.estate.pillar_checks.validate import validate_pillar
from saltext_estate.infralib.config.settings import Settings
from saltext_estate.k8s_bringup.config import BringupConfig
from saltext_estate.nodegrid.config import NodegridConfig, ProxyConfig
from saltext_estate.proxmox_vm.config import ProxmoxConfig
from tests.support import ROOT


def test_the_example_shows_every_key():
    example = to_plain_data(salt.utils.yaml.safe_load((ROOT / "pillar.example").read_text()))
    assert validate_pillar(example, None)["systems"] == [
        name for name in all_providers() if name != "nodegrid.proxies"
    ]
    assert set(example["deployd"]) == set(DeploydConfig.model_fields)
    assert set(example["k8s_bringup"]) == set(BringupConfig.model_fields)
    assert set(example["infralib"]).union(*example["infralib"]["accounts"].values()) > set(
        Settings.model_fields
    )
    assert set(example["nodegrid"]) == set(NodegridConfig.model_fields)
    assert set(example["proxmox_vm"]) == set(ProxmoxConfig.model_fields)
    assert set(example["proxy"]) == set(ProxyConfig.model_fields) - {"multiprocessing"}
