"""A pillar file that does not render is reported with its line, and without its text."""

import pytest

from saltext_estate.core.runtime.pillar_loader import add_render_error_causes
from saltext_estate.estate.pillar_checks.validate import validate_pillar


@pytest.mark.parametrize(
    ("first_line", "is_located"), [("", True), ("#!yaml", True), ("{% set a = 1 %}", False), ("#!py", False)]
)
def test_wrong_indentation_in_plain_yaml_gets_its_line_and_nothing_else(tmp_path, first_line, is_located):
    (tmp_path / "con.sls").write_text(f"{first_line}\nproxy:\n    host: h\n  password: s3cret\n")
    render_error = "Rendering SLS 'con' failed."
    pillar = {
        "_errors": [render_error],
        "nodegrid": {"settings": {"/settings/date_and_time": {"zone": "utc"}}},
    }
    opts = {"file_client": "local", "pillar_roots": {"base": [str(tmp_path)]}}
    report = validate_pillar(add_render_error_causes(pillar, opts), None)
    cause = f" {tmp_path}/con.sls, line 4: not valid YAML. Check the indentation and quotes up to there."
    assert (report["errors"], report["warnings"]) == ([f"pillar: {render_error}{cause * is_located}"], [])
