"""
Renders pillar files so that the text of their values is kept.

Salt has no hook for this: by the time that an external pillar runs, ``22:23`` is 1343. So this module patches
``salt.pillar.compile_template``, Salt's ``load_yaml`` filter, its YAML dumper and the way that Jinja calls a
function. The wrappers only pass the call on, except inside ``read`` and ``honouring_shebangs``, and for a
file of Nodegrid settings whose ``#!yaml`` is hidden by a byte order mark. The text of such a file may have
come from a device, so Jinja must never run on it.
"""

from __future__ import annotations

import codecs
import functools
import io
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2.sandbox
import salt.loader.lazy
import salt.pillar
import salt.utils.jinja
import salt.utils.yamldumper
import yaml

from saltext_estate.core.config import yaml_scalars
from saltext_estate.core.config.placeholders import Placeholder, Placeholders
from saltext_estate.core.config.yaml_scalars import Scalar, SourceFile
from saltext_estate.core.errors import log_failure

from . import yaml_loader

_JINJA_TAG = re.compile(r"\{[{%#]")
# Salt functions that only pass data on. Any other gets real values, since it may act on them.
_DATA_FUNCTIONS = re.compile(r"(slsutil|defaults)\.|(grains|pillar|config)\.(get|filter_by)$")


@dataclass
class PillarSource:
    """The pillar files of one minion, parsed so that each value can be compared with its text."""

    data: dict[Any, Any] = field(default_factory=dict)
    """The merged files, with a ``Scalar`` for each value that is not text."""
    has_errors: bool = False
    """Whether a file is missing from ``data``, because it did not render."""
    hidden_shebangs: dict[str, set[Any]] = field(default_factory=dict)
    """The files that a byte order mark makes Salt render in another way, with their top-level keys."""
    traced: dict[Any, Any] = field(default_factory=dict)
    """The merged files again, with ``placeholders`` for the altered values that Jinja was given."""
    placeholders: Placeholders = field(default_factory=Placeholders)
    untraced: list[Scalar] = field(default_factory=list)
    """The altered values whose placeholders made a template fail."""


@dataclass
class _RenderState:
    """
    What the wrappers share during one rendering. Without ``source``, they only honour shebangs.

    If a template imports a value that YAML has altered, the files are rendered a second time with a
    placeholder for it, to see where it ends up. That second pass is called tracing.
    """

    source: PillarSource | None = None
    cachedir: str = ""
    is_tracing: bool = False
    current_file: SourceFile | None = None
    needs_tracing: bool = False
    include_keys: set[str] = field(default_factory=set)  # the top-level keys that files are included under

    def prepare_for_jinja(self, data: Any) -> Any:
        """Return parsed data for a template: with placeholders while tracing, or else with plain values."""
        assert self.source is not None
        if self.is_tracing:
            return self.source.placeholders.insert(data)
        trial = Placeholders()
        trial.insert(data)
        self.needs_tracing = self.needs_tracing or bool(trial.scalars)
        return yaml_scalars.values_only(data)

    def display_name(self, path: str, relative_path: str) -> str:
        """Return a file's name for a message. The path of a checkout in Salt's cache would not help."""
        return relative_path if Path(path).is_relative_to(self.cachedir) else path


_render_state: ContextVar[_RenderState | None] = ContextVar("pillar_render", default=None)


def read(opts: Mapping[str, Any], render_files: Callable[[], tuple[Any, list[str]]]) -> PillarSource:
    """Return the source of the files that ``render_files`` has Salt render. It gives data and errors."""
    source = PillarSource()
    state = _RenderState(source, opts["cachedir"])
    with _activate(state):
        source.data, errors = render_files()
        source.has_errors = source.has_errors or bool(errors)
        if state.needs_tracing:
            state.is_tracing = True
            source.traced, _ = render_files()
    return source


@contextmanager
def honouring_shebangs() -> Iterator[None]:
    """Keep Salt from running Jinja on a ``#!yaml`` file that was saved with a byte order mark."""
    with _activate(_RenderState()):
        yield


@contextmanager
def _activate(state: _RenderState) -> Iterator[None]:
    _install_wrappers()
    token = _render_state.set(state)
    try:
        yield
    finally:
        _render_state.reset(token)


@functools.cache
def wrap_pillar_compiler() -> None:
    """Install the wrapper around the rendering of each pillar file, once for the process."""
    salt.pillar.compile_template = functools.partial(_compile_template, salt.pillar.compile_template)


@functools.cache
def _install_wrappers() -> None:
    wrap_pillar_compiler()
    for patched_class, method_name, wrapper in (
        (salt.utils.jinja.SerializerExtension, "load_yaml", _load_yaml),
        (jinja2.sandbox.SandboxedEnvironment, "call", _call_from_template),
    ):
        setattr(patched_class, method_name, _as_method(wrapper, getattr(patched_class, method_name)))
    salt.utils.yamldumper.SafeOrderedDumper.add_representer(
        Placeholder, lambda dumper, placeholder: dumper.represent_str(str(placeholder))
    )


def _as_method(wrapper: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: wrapper(original, *args, **kwargs)


def _load_yaml(original: Callable[..., Any], extension: Any, value: Any) -> Any:
    """Wrap the filter behind ``import_yaml`` and ``load_yaml``."""
    loaded = original(extension, value)
    state = _render_state.get()
    if not (state and state.current_file):
        return loaded
    file = SourceFile(state.current_file.name, state.current_file.source, str(value))
    if isinstance(value, jinja2.environment.TemplateModule):
        name = str(value.__name__)
        text, path, _ = extension.environment.loader.get_source(extension.environment, name)
        file = SourceFile(state.display_name(path, name), text, str(value))
    return state.prepare_for_jinja(_parse_cached(file))


def _call_from_template(
    original: Callable[..., Any], environment: Any, context: Any, function: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """Wrap a template's call of a function, so that no placeholder gets out of the template."""
    state = _render_state.get()
    is_salt_function = isinstance(function, salt.loader.lazy.LoadedFunc)
    needs_real_values = is_salt_function and not _DATA_FUNCTIONS.match(function.name)
    if needs_real_values and state and state.source and state.is_tracing:
        args = state.source.placeholders.remove(args)
        kwargs = state.source.placeholders.remove(kwargs)
    return original(environment, context, function, *args, **kwargs)


def _compile_template(
    original: Callable[..., Any], template: str, renderers: Any, default: str, /, *args: Any, **kwargs: Any
) -> Any:
    """
    Wrap the function that renders the pillar file at the path ``template``.

    ``default`` is the pipe of renderers for a file without a shebang. ``args`` are the blacklist, the
    whitelist, the environment and the SLS name, which Salt omits only for a top file.
    """
    state = _render_state.get()
    if len(args) < 4:
        return original(template, renderers, default, *args, **kwargs)
    content = Path(template).read_bytes()
    shebang = _find_hidden_shebang(content) if state or b"\nnodegrid:" in content else ""
    source = state.source if state else None
    if state is None or source is None:
        return original(template, renderers, shebang or default, *args, **kwargs)

    sls_name = args[3]
    depth = sls_name.count(".") + (2 if Path(template).name == "init.sls" else 1)
    name = state.display_name(template, "/".join(Path(template).parts[-depth:]))
    file = SourceFile(name, content.decode(errors="replace"), "")
    state.current_file = file
    placeholders_before = len(source.placeholders.scalars)
    try:
        text_keeping_renderers = _TextKeepingRenderers(renderers, state, file)
        data = original(template, text_keeping_renderers, shebang or default, *args, **kwargs)
    except Exception as error:  # noqa: BLE001 - Salt reports a broken file when it renders that itself
        log_failure(error)
        source.untraced += source.placeholders.scalars[placeholders_before:]
        source.has_errors = source.has_errors or not state.is_tracing
        return {}
    finally:
        state.current_file = None

    pipe = shebang.replace(" ", "")
    renders_the_same = pipe in ("", default) or (pipe == "yaml" and not _JINJA_TAG.search(file.source))
    if isinstance(data, dict) and not renders_the_same:
        source.hidden_shebangs[name] = {*data, *state.include_keys}
    return data


def _find_hidden_shebang(content: bytes) -> str:
    """Return the renderers on a first line that Salt overlooks because of a byte order mark."""
    shebang = re.match(rb"#!(?!/)(.*)", content[3:]) if content.startswith(codecs.BOM_UTF8) else None
    return shebang[1].decode(errors="replace").strip() if shebang else ""


class _TextKeepingRenderers:
    """Salt's renderers for one file, with a ``yaml`` that keeps the text of values."""

    def __init__(self, salt_renderers: Any, state: _RenderState, file: SourceFile) -> None:
        self._salt_renderers = salt_renderers
        self._state = state
        self._file = file

    def __contains__(self, name: str) -> bool:
        return name in self._salt_renderers

    def __getitem__(self, name: str) -> Any:
        return self._render_yaml if name == "yaml" else self._salt_renderers[name]

    def _render_yaml(self, text: io.StringIO | str, /, *args: Any, **kwargs: Any) -> Any:
        # It needs pydantic. The master imports this module as it starts, whether or not that is installed.
        from saltext_estate.core.config.validation import to_plain_data

        rendered = text if isinstance(text, str) else text.read()
        data = to_plain_data(_parse_cached(SourceFile(self._file.name, self._file.source, rendered))) or {}
        if not isinstance(data, dict):
            raise yaml.YAMLError("The file is not a mapping.")
        if "include" in data:  # Salt passes the defaults of an included file to Jinja
            data["include"] = self._state.prepare_for_jinja(data["include"])
            for _, entry in yaml_scalars.iter_children(data["include"]):
                for _, options in yaml_scalars.iter_children(entry):
                    self._state.include_keys.add(str(options.get("key")).partition(":")[0])
        return data


@functools.lru_cache(maxsize=64)
def _parse_cached(file: SourceFile) -> Any:
    """Parse a file once, however many minions share it. The caller must copy the result."""
    return yaml_loader.load(file)
