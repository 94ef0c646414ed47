"""``config_template`` through salt-call, compared with Salt's own ``file.managed``."""

import json
import subprocess
import sysconfig
from pathlib import Path

from estate_lab.site import write_yaml
from saltext_estate.deployd import pillar

TEMPLATE = """\
{%- for key, value in config.items() %}
{{ key }}: {{ value | json(sort_keys=False) }}
{%- endfor %}
saltenv: {{ saltenv }}
"""


def test_a_template_gives_the_text_that_file_managed_gives(tmp_path):
    """Hosts that ``file.managed`` set up must still match their pillar, in whichever saltenv."""
    settings = {
        "version": "0.1.5",
        "env_id": "e",
        "site": "s",
        "base_url": "https://registry.invalid",
        "config": {"log": {"level": "debug", "file": "agent.log"}},
        "config_template": "salt://agent.jinja",
        "config_file": str(tmp_path / "config.yaml"),
        "state_dir": str(tmp_path / "state"),
    }
    write_yaml(tmp_path / "pillar/top.sls", {"base": {"*": ["agent"]}})
    write_yaml(tmp_path / "pillar/agent.sls", {"deployd": settings})
    write_yaml(tmp_path / "base/top.sls", {"prod": {"*": ["agent"]}})
    (tmp_path / "base/agent.jinja").write_text("saltenv: base\n")
    (tmp_path / "prod").mkdir()
    (tmp_path / "prod/agent.jinja").write_text(TEMPLATE)
    context = json.dumps(pillar.config_yaml_data(pillar.load({"deployd": settings})), sort_keys=True)
    (tmp_path / "prod/agent.sls").write_text(
        f"""
by-salt:
  file.managed:
    - name: {settings["config_file"]}
    - source: salt://agent.jinja
    - template: jinja
    - context:
        config: {context}
by-deployd:
  deployd.written:
    - name: config
"""
    )
    options = {
        "root_dir": str(tmp_path),
        "id": "h",
        "pillar_roots": {"base": [str(tmp_path / "pillar")]},
        "file_roots": {saltenv: [str(tmp_path / saltenv)] for saltenv in ("base", "prod")},
        "enable_fqdns_grains": False,
    }
    write_yaml(tmp_path / "minion", options)
    salt_call = [Path(sysconfig.get_path("scripts"), "salt-call"), "--local", "-c", tmp_path, "--out=json"]

    def highstate(*arguments):
        process = subprocess.run([*salt_call, "state.highstate", *arguments], capture_output=True, text=True)
        return {state["__id__"]: state for state in json.loads(process.stdout)["local"].values()}

    assert highstate("exclude=[{id: by-deployd}]")["by-salt"]["result"] is True
    written = highstate("test=True")["by-deployd"]
    assert set(written["changes"]) == {"file mode", "file owner"}
