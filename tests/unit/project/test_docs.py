"""What the docs and docstrings show must exist: commands, their arguments, pillar keys and messages."""

import ast
import inspect
import optparse
import re
import runpy
import shlex
import textwrap
from functools import cache, partial
from importlib import import_module
from types import FunctionType

import pytest
import salt.utils.args
import salt.utils.parsers
import salt.utils.yaml
from markdown_it import MarkdownIt
from salt.state import STATE_REQUISITE_KEYWORDS

from estate_lab import cli
from saltext_estate.core.waves.config import Waves
from saltext_estate.estate.pillar_checks.validate import validate_pillar
from tests.support import ROOT
from tools import reference

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PARSERS = {
    "salt": salt.utils.parsers.SaltCMDOptionParser,
    "salt-call": salt.utils.parsers.SaltCallOptionParser,
    "salt-run": salt.utils.parsers.SaltRunOptionParser,
}
SYSTEMS = {file.stem for file in ROOT.glob("_*/*.py")}


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def blocks(page, *languages):
    return [token.content for token in tokens(page) if token.type == "fence" and token.info in languages]


def spans(page):
    return [
        one.content for token in tokens(page) for one in token.children or () if one.type == "code_inline"
    ]


@cache
def functions(kind, module):
    """Ours, or else Salt's own."""
    if (file := ROOT / f"_{kind}" / f"{module}.py").exists():
        found = runpy.run_path(str(file))
    else:
        try:
            found = vars(import_module(f"salt.{kind}.{module}"))
        except ModuleNotFoundError:
            found = {}
    aliases = found.get("__func_alias__", {})
    loaded = {name: one for name, one in found.items() if isinstance(one, FunctionType | partial)}
    return {aliases.get(name, name): one for name, one in loaded.items()}


def signature(kind, name):
    module, _, function = name.partition(".")
    assert function in functions(kind, module), f"no {name} among the {kind}"
    return inspect.signature(functions(kind, module)[function])


def is_sls(name):
    path = ROOT / "states" / name.replace(".", "/")
    return path.with_suffix(".sls").exists() or (path / "init.sls").exists()


def bind(kind, name, args, kwargs, whole=True):
    """``**kwargs`` would take any mistake, so only a name that is spelt out counts."""
    known = signature(kind, name)
    if (kind, name) == ("runners", "nodegrid.call") and len(args) > 1:
        passed_on = {key: value for key, value in kwargs.items() if key not in known.parameters}
        return bind("modules", f"nodegrid.{args[1]}", args[2:], passed_on, whole)
    unknown = set(kwargs) - set(known.parameters)
    if name in ("state.apply", "state.orchestrate"):
        assert not args or is_sls(args[0]), f"no SLS {args[0]}"
        unknown -= set(signature("modules", "state.sls").parameters)
    assert not unknown, f"{name} has no argument {unknown}"
    try:
        (known.bind if whole else known.bind_partial)(*args, **kwargs)
    except TypeError as err:
        raise AssertionError(f"{name}: {err}") from None


def refuse(message):
    raise AssertionError(message)


@cache
def parser(program):
    made = PARSERS[program]()
    made.error = refuse
    return made


def check_salt(program, argv, whole):
    # Salt's own parse_args would go on to read /etc/salt and to set up logging.
    words = optparse.OptionParser.parse_args(parser(program), argv)[1]
    if program == "salt" and words and (whole or "." not in words[0]):
        del words[0]  # the target
    assert words or not whole, "no function"
    if words:
        kind = "runners" if program == "salt-run" else "modules"
        bind(kind, words[0], *salt.utils.args.parse_input(words[1:], condition=False), whole)


def check_lab(argv):
    try:
        parsed = cli._parser().parse_args(argv)
    except SystemExit:
        raise AssertionError("estate-lab refuses this") from None
    check(shlex.join(getattr(parsed, "command", ())))


def check_make(argv):
    makefile = (ROOT / "Makefile").read_text()
    for word in argv:
        name, is_variable, _ = word.partition("=")
        assert (f"$({name})" if is_variable else f"\n{name}:") in makefile, f"the Makefile has no {name}"


def check(line, whole=True):
    """Whether the line is a command of ours. One in a sentence need not be ``whole``."""
    if not re.match(r"(\S*/)?(salt|salt-run|salt-call|estate-lab|make) ", line):
        return False
    program, *argv = shlex.split(line.partition(" | ")[0], comments=True)
    if (program := program.rpartition("/")[2]) == "make":
        check_make(argv)
    elif program == "estate-lab":
        check_lab(argv)
    else:
        check_salt(program, argv, whole)
    return True


def filled_in(span):
    """A synopsis, with a value for each placeholder that a parser would refuse."""
    span = re.sub(r" \[([^]]*)\]", r" \1", span)
    for placeholder, value in {"SYSTEM": "estate", "N": "1", "ACTION": "off"}.items():
        span = re.sub(rf" {placeholder}\b", f" {value}", span)
    return span


def check_mention(span):
    """A function, state or SLS of ours that is named without ``salt``, perhaps with arguments."""
    named = re.fullmatch(r"((\w+)\.[a-z_.]*[a-z])( .*)?", span)
    if not named or named[2] not in {*SYSTEMS, "orch"} or named[1].endswith(".py") or is_sls(named[1]):
        return
    args, kwargs = salt.utils.args.parse_input(shlex.split(named[3] or ""), condition=False)
    faults = [fault(bind, kind, named[1], args, kwargs, False) for kind in ("runners", "modules", "states")]
    assert not all(faults), "; ".join(faults)


def check_pillar(text):
    """An example may be a part of a pillar, so a key that it leaves out is no fault."""
    pillar = salt.utils.yaml.safe_load(text)
    if "waves" in pillar:
        Waves.model_validate(pillar)
    if not set(pillar) & set(reference.Pillar.model_fields):
        return
    if "nodegrid" in pillar and not {"fleet", "proxies"} & set(pillar["nodegrid"]):
        pillar.setdefault("proxy", {"proxytype": "nodegrid", "host": "a", "username": "b", "password": "c"})
    found = validate_pillar(pillar, None)
    assert not found["errors"] + found["warnings"], found["errors"] + found["warnings"]


def fault(test, *args):
    try:
        test(*args)
    except AssertionError as err:
        return str(err).partition("\n")[0]
    return ""


def faults_of(page):
    lines = [line for block in blocks(page, "bash", "sh") for line in block.replace("\\\n", "").splitlines()]
    lines += [line for block in blocks(page, "console") for line in re.findall(r"^\$ (.*)", block, re.M)]
    found = {line: fault(check, line) for line in lines}
    for span in spans(page):
        if not span.endswith("."):  # the start of a name, over a column of endings
            found[span] = (
                found.get(span) or fault(check, filled_in(span), False) or fault(check_mention, span)
            )
    if page.name != "functions.md":  # whose YAML is states
        found |= {block: fault(check_pillar, block) for block in blocks(page, "yaml")}
    return {shown: why for shown, why in found.items() if why}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_shows_only_real_commands_and_valid_pillar(page):
    assert not faults_of(page)


@pytest.mark.parametrize("folder", reference.KINDS)
def test_the_examples_in_docstrings_fit_the_functions(folder):
    for name, function in reference.functions(folder):
        example = textwrap.dedent(re.split(r"code-block:: \w+\n\n", reference.docstring(function))[1])
        if folder != "_states":
            assert all(map(check, filter(None, example.replace("\\\n", "").splitlines()))), name
            continue
        for state_id, declared in salt.utils.yaml.safe_load(example).items():
            for state, items in declared.items():
                kwargs = {
                    key: value
                    for item in items
                    for key, value in item.items()
                    if key not in STATE_REQUISITE_KEYWORDS
                }
                bind("states", state, [], {"name": state_id, **kwargs})


@pytest.mark.parametrize(
    ("markdown", "why"),
    [
        ("```bash\nsalt-run estate.plna\n```", "no estate.plna"),
        ("```bash\nsalt-run estate.plan safe=plan.json\n```", "no argument {'safe'}"),
        ("```bash\nsalt-run nodegrid.apply\n```", "'tgt'"),
        ("```bash\nsalt con estate.plan\n```", "no estate.plan among the modules"),
        ("```bash\nsalt con nodegrid.ping retry=1\n```", "no argument {'retry'}"),
        ("```bash\nsalt-call --locale estate.validate\n```", "--locale"),
        ("```bash\nsalt-run nodegrid.call con get_setting\n```", "no nodegrid.get_setting"),
        ("```bash\nestate-lab shell salt '*' state.apply estates\n```", "no SLS estates"),
        ("```console\n$ salt '*' state.apply tset=True\n```", "no argument {'tset'}"),
        ("Run `estate-lab up\n--device-count 3`.", "estate-lab refuses"),
        ("| a |\n|---|\n| `make tests` |", "no tests"),
        ("Use `infralib.unlock steps=net`.", "no argument {'steps'}"),
        ("Copy `orch.console`.", "no orch.console"),
        ("```yaml\nestate: {stages: {rancher: {before: [vms]}}}\n```", "before: unknown key"),
    ],
)
def test_a_mistake_is_found(tmp_path, markdown, why):
    (page := tmp_path / "page.md").write_text(markdown)
    (found,) = faults_of(page).values()
    assert why in found


def test_the_runbook_quotes_real_messages():
    """Between its placeholders, each quotation is text of the library."""
    nodes = (
        node
        for file in (ROOT / "_utils").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Constant)
    )
    library = "\n".join(str(node.value) for node in nodes)
    quoted = [
        span for span in spans(ROOT / "docs/operating/runbook.md") if re.search(r"^(?!salt|tofu).* ", span)
    ]
    parts = [
        part.strip(" .,:") for span in quoted for part in re.split(r"\b[A-Z]{2,}\b|\b(?:N|\d+)\b|[.:] ", span)
    ]
    assert quoted
    assert not [part for part in parts if part not in library]
