"""The patches that keep the text of pillar values, and the single steps of Salt's compiler, on real files."""

import salt.config
import salt.pillar

from saltext_estate.core.config.yaml_scalars import values_only
from saltext_estate.core.runtime.salt_internals import local_pillar, pillar_source

IMPORT = "{% import_yaml 'data.yaml' as data %}"


def new_compiler(folder, files, **options):
    """Return Salt's compiler for the id ``host``, whose top file lists ``main.sls``."""
    (folder / "pillar").mkdir()
    for name, text in {"top.sls": "base: {host: [main]}", **files}.items():
        (folder / "pillar" / name).write_text(text)
    config = {"id": "master", "root_dir": str(folder), "pillar_roots": {"base": [str(folder / "pillar")]}}
    opts = salt.config.apply_master_config(config | options) | {"file_client": "local"}
    return salt.pillar.Pillar(opts, {"id": "host"}, "host", "base")


def test_a_value_keeps_its_text_and_salts_own_rendering_is_untouched(tmp_path):
    compiler = new_compiler(
        tmp_path, {"main.sls": "include: [part]\nid: {{ grains.id }}", "part.sls": "a: 22:23"}
    )
    source = local_pillar.read_source(compiler)
    scalar = source.data["a"]
    assert (scalar.text, scalar.location) == ("22:23", f"{tmp_path}/pillar/part.sls, line 1")
    pillar = compiler.compile_pillar()
    assert type(pillar["a"]) is int
    assert values_only(source.data) == pillar == {"a": 1343, "id": "host"}


def test_an_imported_value_is_traced_through_the_yaml_filter_and_data_functions(tmp_path):
    main = IMPORT + "dumped: {{ data | yaml }}\nmerged: {{ salt['slsutil.merge']({}, data).version }}"
    source = local_pillar.read_source(
        new_compiler(tmp_path, {"main.sls": main, "data.yaml": "version: 1.10"})
    )
    for traced_text in (source.traced["dumped"]["version"], source.traced["merged"]):
        (scalar,) = source.placeholders.find_in_text(traced_text)
        assert (scalar.text, scalar.location) == ("1.10", f"{tmp_path}/pillar/data.yaml, line 1")


def test_any_other_salt_function_gets_the_real_value(tmp_path):
    main = IMPORT + "echoed: got {{ salt['test.echo'](data.version) }}"
    source = local_pillar.read_source(
        new_compiler(tmp_path, {"main.sls": main, "data.yaml": "version: 1.10"})
    )
    assert source.traced == {"echoed": "got 1.1"}


def test_salt_overlooks_a_shebang_after_a_byte_order_mark_unless_it_is_honoured(tmp_path):
    compiler = new_compiler(tmp_path, {"main.sls": "\ufeff#!yaml\nbanner: '{{ 1 + 1 }}'"})
    assert compiler.compile_pillar() == {"banner": "2"}
    with pillar_source.honouring_shebangs():
        assert compiler.compile_pillar() == {"banner": "{{ 1 + 1 }}"}
    assert local_pillar.read_source(compiler).hidden_shebangs == {f"{tmp_path}/pillar/main.sls": {"banner"}}


def test_git_pillar_is_merged_over_the_files(tmp_path):
    compiler = new_compiler(tmp_path, {"main.sls": "a: {b: file, c: file}"})
    compiler.opts["ext_pillar"] = [{"git": ["main repository"]}]
    compiler.ext_pillars = {"git": lambda minion, pillar, remote: {"a": {"b": f"{remote} for {minion}"}}}
    assert local_pillar.read_source(compiler).data == {"a": {"b": "main repository for host", "c": "file"}}


def test_an_external_pillar_is_found_without_being_configured(tmp_path):
    compiler = new_compiler(tmp_path, {"main.sls": ""})
    cmd_json = local_pillar.find_external_pillar(compiler, "cmd_json")
    assert cmd_json({}, 'echo \'{"id": "%s"}\'') == {"id": "host"}
    assert local_pillar.find_external_pillar(compiler, "absent") is None
