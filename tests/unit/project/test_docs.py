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

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
PARSERS = {
    "salt": salt.utils.parsers.SaltCMDOptionParser,
    "salt-call": salt.utils.parsers.SaltCallOptionParser,
    "salt-run": salt.utils.parsers.SaltRunOptionParser,
}
SYSTEMS = {file.stem for file in ROOT.glob("_*/*.py")}


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def code_blocks(page, *languages):
    return [token.content for token in tokens(page) if token.type == "fence" and token.info in languages]


def code_spans(page):
    return [
        child.content
        for token in tokens(page)
        for child in token.children or ()
        if child.type == "code_inline"
    ]


@cache
def loader_functions(kind, module):
    """Return the functions of a loader module by name: the pack's module, or else Salt's own."""
    file = ROOT / f"_{kind}" / f"{module}.py"
    if file.exists():
        namespace = runpy.run_path(str(file))
    else:
        try:
            namespace = vars(import_module(f"salt.{kind}.{module}"))
        except ModuleNotFoundError:
            namespace = {}
    aliases = namespace.get("__func_alias__", {})
    loaded = {name: value for name, value in namespace.items() if isinstance(value, FunctionType | partial)}
    return {aliases.get(name, name): value for name, value in loaded.items()}


def get_signature(kind, name):
    module, _, function = name.partition(".")
    assert function in loader_functions(kind, module), f"no {name} among the {kind}"
    return inspect.signature(loader_functions(kind, module)[function])


def is_sls(name):
    path = ROOT / "states" / name.replace(".", "/")
    return path.with_suffix(".sls").exists() or (path / "init.sls").exists()


def check_call(kind, name, args, kwargs, complete=True):
    """Check that a function takes these arguments. ``**kwargs`` would accept typos, so it does not count."""
    function_signature = get_signature(kind, name)
    if (kind, name) == ("runners", "nodegrid.call") and len(args) > 1:
        forwarded_kwargs = {
            key: value for key, value in kwargs.items() if key not in function_signature.parameters
        }
        return check_call("modules", f"nodegrid.{args[1]}", args[2:], forwarded_kwargs, complete)
    unknown = set(kwargs) - set(function_signature.parameters)
    if name in ("state.apply", "state.orchestrate"):
        assert not args or is_sls(args[0]), f"no SLS {args[0]}"
        unknown -= set(get_signature("modules", "state.sls").parameters)
    assert not unknown, f"{name} has no argument {unknown}"
    try:
        (function_signature.bind if complete else function_signature.bind_partial)(*args, **kwargs)
    except TypeError as error:
        raise AssertionError(f"{name}: {error}") from error


def raise_assertion(message):
    raise AssertionError(message)


@cache
def get_parser(program):
    option_parser = PARSERS[program]()
    option_parser.error = raise_assertion
    return option_parser


def check_salt(program, argv, complete):
    # Salt's own parse_args would go on to read /etc/salt and to set up logging.
    words = optparse.OptionParser.parse_args(get_parser(program), argv)[1]
    if program == "salt" and words and (complete or "." not in words[0]):
        del words[0]  # the target
    assert words or not complete, "no function"
    if words:
        kind = "runners" if program == "salt-run" else "modules"
        check_call(kind, words[0], *salt.utils.args.parse_input(words[1:], condition=False), complete)


def check_lab(argv):
    try:
        parsed = cli._parser().parse_args(argv)
    except SystemExit as error:
        raise AssertionError("estate-lab refuses this") from error
    check_command(shlex.join(getattr(parsed, "command", ())))


def check_make(argv):
    makefile = (ROOT / "Makefile").read_text()
    for word in argv:
        name, is_variable, _ = word.partition("=")
        assert (f"$({name})" if is_variable else f"\n{name}:") in makefile, f"the Makefile has no {name}"


def check_command(line, complete=True):
    """
    Check a Salt, ``estate-lab`` or ``make`` command, and return whether the line is one.

    A command inside a sentence need not be ``complete``: it may omit required arguments.
    """
    if not re.match(r"(\S*/)?(salt|salt-run|salt-call|estate-lab|make) ", line):
        return False
    program, *argv = shlex.split(line.partition(" | ")[0], comments=True)
    program = program.rpartition("/")[2]
    if program == "make":
        check_make(argv)
    elif program == "estate-lab":
        check_lab(argv)
    else:
        check_salt(program, argv, complete)
    return True


def fill_placeholders(span):
    """Return a synopsis with a value for each placeholder that a parser would refuse."""
    span = re.sub(r" \[([^]]*)\]", r" \1", span)
    for placeholder, value in {"SYSTEM": "estate", "N": "1", "ACTION": "off"}.items():
        span = re.sub(rf" {placeholder}\b", f" {value}", span)
    return span


def check_mention(span):
    """Check a function, state or SLS of the pack that is named without ``salt``, perhaps with arguments."""
    match = re.fullmatch(r"((\w+)\.[a-z_.]*[a-z])( .*)?", span)
    if not match or match[2] not in {*SYSTEMS, "orch"} or match[1].endswith(".py") or is_sls(match[1]):
        return
    args, kwargs = salt.utils.args.parse_input(shlex.split(match[3] or ""), condition=False)
    errors = [
        error_from(check_call, kind, match[1], args, kwargs, False)
        for kind in ("runners", "modules", "states")
    ]
    assert not all(errors), "; ".join(errors)


def check_pillar(text):
    """Validate a pillar example. It may be only part of a pillar, so a missing key is not an error."""
    pillar = salt.utils.yaml.safe_load(text)
    if "waves" in pillar:
        Waves.model_validate(pillar)
    if not set(pillar) & set(reference.Pillar.model_fields):
        return
    if "nodegrid" in pillar and not {"fleet", "proxies"} & set(pillar["nodegrid"]):
        pillar.setdefault("proxy", {"proxytype": "nodegrid", "host": "a", "username": "b", "password": "c"})
    validation = validate_pillar(pillar, None)
    assert not validation["errors"] + validation["warnings"], validation["errors"] + validation["warnings"]


def error_from(checker, *args):
    """Return the first line of the checker's AssertionError, or an empty string if it passes."""
    try:
        checker(*args)
    except AssertionError as error:
        return str(error).partition("\n")[0]
    return ""


def find_errors(page):
    """Return the error of each wrong command, name or pillar example on the page."""
    lines = [
        line for block in code_blocks(page, "bash", "sh") for line in block.replace("\\\n", "").splitlines()
    ]
    lines += [line for block in code_blocks(page, "console") for line in re.findall(r"^\$ (.*)", block, re.M)]
    errors = {line: error_from(check_command, line) for line in lines}
    for span in code_spans(page):
        if not span.endswith("."):  # the start of a name, over a column of endings
            errors[span] = (
                errors.get(span)
                or error_from(check_command, fill_placeholders(span), False)
                or error_from(check_mention, span)
            )
    if page.name != "functions.md":  # whose YAML is states
        errors |= {block: error_from(check_pillar, block) for block in code_blocks(page, "yaml")}
    return {example: message for example, message in errors.items() if message}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_shows_only_real_commands_and_valid_pillar(page):
    assert not find_errors(page)


@pytest.mark.parametrize("folder", reference.KINDS)
def test_the_examples_in_docstrings_fit_the_functions(folder):
    for name, function in reference.functions(folder):
        example = textwrap.dedent(re.split(r"code-block:: \w+\n\n", reference.docstring(function))[1])
        if folder != "_states":
            assert all(map(check_command, filter(None, example.replace("\\\n", "").splitlines()))), name
            continue
        for state_id, declared in salt.utils.yaml.safe_load(example).items():
            for state, items in declared.items():
                kwargs = {
                    key: value
                    for item in items
                    for key, value in item.items()
                    if key not in STATE_REQUISITE_KEYWORDS
                }
                check_call("states", state, [], {"name": state_id, **kwargs})


@pytest.mark.parametrize(
    ("markdown", "expected_text"),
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
def test_a_mistake_is_found(tmp_path, markdown, expected_text):
    page = tmp_path / "page.md"
    page.write_text(markdown)
    (message,) = find_errors(page).values()
    assert expected_text in message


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
        span
        for span in code_spans(ROOT / "docs/operating/runbook.md")
        if re.search(r"^(?!salt|tofu).* ", span)
    ]
    parts = [
        part.strip(" .,:") for span in quoted for part in re.split(r"\b[A-Z]{2,}\b|\b(?:N|\d+)\b|[.:] ", span)
    ]
    assert quoted
    assert not [part for part in parts if part not in library]
