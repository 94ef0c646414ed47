import pytest

from estate_lab.netbox.stand_in import NetBox
from estate_lab.web import CertificateAuthority, Server
from tests.support import NETWORK
from tests.unit.nodegrid.inventory.support import Master


@pytest.fixture
def master(tmp_path):
    return Master(tmp_path)


@pytest.fixture
def netbox(master):
    authority = CertificateAuthority()
    stand_in = NetBox(max_page_size=2)
    stand_in.add("con-1", "192.0.2.1/24", oob_ip="2001:db8::1/64", tags=["lab", "other"])
    stand_in.add("switch", "192.0.2.9/24", manufacturer="other")
    stand_in.add("con-2", "192.0.2.2/24", site="fra", context={"proxy": {"port": 2222}, "ntp": ["a"]})
    stand_in.add(None, "192.0.2.8/24")
    stand_in.add(
        "con-3", "192.0.2.3/24", context={"nodegrid": {"settings": {NETWORK: {"hostname": "three"}}}}
    )
    (master.folder / "ca.pem").write_text(authority.pem)
    with Server(stand_in.answer, authority) as stand_in.server:
        stand_in.options = master.options["netbox"] = {
            "url": stand_in.server.url,
            "token": stand_in.v1_token,
            "ca_file": str(master.folder / "ca.pem"),
            "filters": {"manufacturer": "zpe"},
        }
        yield stand_in
