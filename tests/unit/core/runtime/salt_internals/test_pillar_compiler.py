"""The compiler for many ids gives the same pillar as Salt's, so these fail if Salt's internals change."""

import pytest
import salt.config

from estate_lab.site import write_yaml
from saltext_estate.core.config import validation
from saltext_estate.core.errors import InputError
from saltext_estate.core.runtime import pillar_loader
from saltext_estate.core.runtime.salt_internals.pillar_compiler import PillarCompiler
from tests.pillar_repository import PillarRepository

FILES = {
    "shared.sls": "\ufeffa: {list: [1], text: shared, block: 'x'}\r\nlast: |\r\n  line\r\n",
    "one.sls": "include: [sub, {given: {defaults: {v: 7}, key: 'deep:er'}}]\na: {list: [2], text: one}\n",
    "given.sls": "v: {{ v }}\n",
    "sub/init.sls": "include: [.part]\n",
    "sub/part.sls": "#!yaml\npart: '{{ kept }}'\n",
    "map.jinja": "{% set who = grains.id ~ opts.id ~ grains.get('model', '') %}",
    "jinja.sls": "{% from 'map.jinja' import who with context %}\n"
    "{% import_yaml 'given.yaml' as data %}\nwho: {{ who }}\ndata: {{ data | json }}\nsls: {{ sls }}",
    "given.yaml": "mine: {{ grains.id }}",
    "calls.sls": "called: {{ salt['grains.get']('id') }}-{{ salt.config.get('id') }}",
    "guarded.sls": "{% if 'grains.get' in salt %}has: true{% endif %}",
    "python.sls": "#!py\ndef run():\n    return {'python': __grains__['id']}\n",
    "mutates.sls": "{% do grains.update(seen=grains.get('seen', '') ~ grains.id) %}seen: {{ grains.seen }}",
    "broken.sls": "a: [",
    "options.sls": "first: {{ opts.nodegroups.setdefault('first', grains.id) }}",
    "delimiters.sls": '#jinja2: {"variable_start_string": "<<", "variable_end_string": ">>"}\n'
    "me: <<grains.id>>",
    "matches.sls": "is_a: {{ salt['match.glob']('a') }}",
}
TOPS = {
    "ids": "base:\n  '*': [shared]\n  a: [one, jinja]\n  b: [jinja, {order: -1}, mutates]\n"
    "  'L@c,a': [mutates]",
    "matchers": "base:\n  'model:NSR': [{match: grain}, one]\n  '* and not G@model:NSR': [jinja]\n"
    "  'a,b': [{match: list}, shared]\n  '^[bc]$': [{match: pcre}, mutates]\n  'E@c': ['su*']",
    "salt": "base:\n  a: [calls]\n  b: [python, shared]\n  c: [guarded]",
    "pillar": "base:\n  '*': [shared]\n  'I@a:text:shared': [one]\n  group: [{match: nodegroup}, jinja]",
    "loop": "base:\n{% for id in 'abc' %}  {{ id }}: [shared, jinja]\n{% endfor %}",
    "by id": "base:\n  a: [shared]\n{% if grains.id == 'b' %}  b: [one]\n{% endif %}",
    "odd": "base:\n  '*': [options]\n  b: [delimiters]\n  'a,c': [{match: glob}, {match: list}, shared]",
    "braces": "base:\n  '{{ {'a': {'to': 'a'}}.get(grains.id, {}).get('to', 'nobody') }}': [shared]",
    "errors": "base:\n  a: [broken]\n  b: [absent]\n  c: [{ignore_missing: true}, gone, calls]",
}


def master_opts(folder, top, **options):
    for name, text in {**FILES, "top.sls": top}.items():
        (folder / "pillar" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "pillar" / name).write_bytes(text.encode())
    config = {"id": "master", "root_dir": str(folder), "pillar_roots": {"base": [str(folder / "pillar")]}}
    write_yaml(folder / "master", config | {"nodegroups": {"group": "L@b"}} | options)
    return {**salt.config.master_config(str(folder / "master")), "file_client": "local"}


def assert_same_as_salt(opts):
    compiler = PillarCompiler(opts)
    for minion in "abca":
        grains = {"id": minion, "model": "NSR" * (minion == "a")}
        expected = pillar_loader.render_pillar({**opts, "id": minion}, dict(grains), minion)
        assert compiler.render(minion, grains) == validation.to_plain_data(expected)


@pytest.mark.parametrize("top", TOPS)
def test_each_id_gets_what_salt_would_give_it(tmp_path, top):
    assert_same_as_salt(master_opts(tmp_path, TOPS[top]))


@pytest.mark.parametrize(
    "options",
    [{"pillar_merge_lists": True}, {"ext_pillar": [{"cmd_json": 'echo \'{"id": "%s"}\''}]}],
    ids=str,
)
def test_the_masters_options_count(tmp_path, options):
    assert_same_as_salt(master_opts(tmp_path, TOPS["ids"], **options))


def test_plain_files_need_no_compiler_of_their_own(tmp_path, monkeypatch):
    compiler = PillarCompiler(master_opts(tmp_path, TOPS["ids"]))
    monkeypatch.delattr("salt.pillar.Pillar")
    assert (compiler.literal_ids, compiler.render("b", {"id": "b"})["who"]) == (["b", "a", "c"], "bb")


def git_opts(folder, top, **options):
    """Return options with the same files in two branches and in ``pillar_roots``, and other top files."""
    repository = PillarRepository(folder / "repository")
    repository.commit("main", {}, {**FILES, "top.sls": top, "sees.sls": "sees: {{ pillar | json }}"})
    repository.commit(
        "more", {}, {"top.sls": "base: {d: [shared], a: [sees]}", "shared.sls": "a: {list: [3]}"}
    )
    remotes = [f"__env__ {repository.url}", {f"more {repository.url}": [{"env": "base"}]}]
    git = {"ext_pillar": [{"git": remotes}], "git_pillar_base": "main"}
    return master_opts(folder, "base: {'*': [shared]}", **git, **options)


def test_git_pillar_names_ids_and_needs_no_compiler_for_each(tmp_path, monkeypatch):
    opts = git_opts(tmp_path, TOPS["ids"].replace("base", "{{ saltenv | json }}"), pillar_merge_lists=True)
    expected = pillar_loader.render_pillar({**opts, "id": "a"}, {"id": "a"}, "a")
    compiler = PillarCompiler(opts)
    assert sorted(compiler.literal_ids) == ["a", "b", "c", "d"]
    monkeypatch.delattr("salt.pillar.Pillar")
    assert compiler.render("a", {"id": "a"}) == expected


@pytest.mark.long
class TestGitPillar:
    @pytest.mark.parametrize("top", [*TOPS, "broken"])
    def test_each_id_gets_what_salt_would_give_it(self, tmp_path, top):
        assert_same_as_salt(git_opts(tmp_path, TOPS.get(top, "base: [")))

    @pytest.mark.parametrize(
        ("remotes", "options"),
        [
            ({"__env__": {}, "more": {"env": "base"}}, {"pillar_source_merging_strategy": "overwrite"}),
            ({"__env__": {}, "more": {"env": "base", "mountpoint": "mounted"}}, {}),
            ({"__env__": {}, "main": {"env": "more"}}, {"pillarenv": "more"}),
            ({"__env__": {"all_saltenvs": "main"}}, {"pillarenv": "more"}),
            ({"main": {}, "more": {}}, {}),
            ({"main": {}, "more": {}}, {"pillarenv": "base"}),
            ({"main": {}, "more": {}}, {"pillarenv_from_saltenv": True}),
        ],
        ids=str,
    )
    def test_each_branch_counts_only_where_salt_would_render_it(self, tmp_path, remotes, options):
        repository = PillarRepository(tmp_path / "repository")
        for branch in ("main", "more"):
            files = {
                "top.sls": "{{ saltenv | json }}: {'*': [jinja], b: [{ignore_missing: true}, mounted.jinja]}",
                "given.yaml": f"{branch}: {{{{ grains.id }}}}",
            }
            repository.commit(branch, {}, {**FILES, **files})
        entries = [
            {f"{branch} {repository.url}": [{key: value} for key, value in {"root": "", **settings}.items()]}
            for branch, settings in remotes.items()
        ]
        git = {"ext_pillar": [{"git": entries}], "git_pillar_base": "main"}
        opts = master_opts(tmp_path, "base: {'*': [jinja]}", **git, **options)
        assert {"main", "more"} & set(PillarCompiler(opts).render("a", {"id": "a"})["data"])
        assert_same_as_salt(opts)


def test_a_broken_top_file_is_an_error(tmp_path):
    with pytest.raises(InputError, match="Top file"):
        PillarCompiler(master_opts(tmp_path, "base: ["))


def test_a_target_that_yaml_reads_as_a_number_matches_no_id(tmp_path):
    opts = master_opts(tmp_path, "base:\n  007: [shared]")
    assert (
        PillarCompiler(opts).render("7", {"id": "7"})
        == pillar_loader.render_pillar(opts, {"id": "7"}, "7")
        == {}
    )


def test_inside_another_minions_pillar_each_id_is_still_itself(tmp_path):
    """An external pillar's options have the id of the minion that asks."""
    compiler = PillarCompiler(master_opts(tmp_path, "base:\n  '*': [matches]") | {"minion_id": "gateway"})
    assert compiler.render("a", {"id": "a"}) == {"is_a": True}


@pytest.mark.parametrize("cached", [True, False])
def test_a_runners_pillar_is_never_read_from_the_masters_cache_or_left_in_it(tmp_path, cached):
    write_yaml(tmp_path / "pillar/top.sls", {"base": {"*": ["own"]}})
    config = {"root_dir": str(tmp_path), "pillar_roots": {"base": [str(tmp_path / "pillar")]}}
    write_yaml(tmp_path / "master", config | {"pillar_cache": cached})
    opts = salt.config.master_config(str(tmp_path / "master"))
    for word in ("earlier-secret", "later-secret"):
        write_yaml(tmp_path / "pillar/own.sls", {"word": word})
        assert pillar_loader.render_runner_pillar(opts, "one")["word"] == word
    assert not [path for path in (tmp_path / "var").rglob("*.p") if b"-secret" in path.read_bytes()]
