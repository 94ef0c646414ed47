"""
Renders pillar files so that the text of their values is kept.

Salt has no hook for this: by the time that an external pillar runs, ``22:23`` is 1343. So this module wraps
``salt.pillar.compile_template``, Salt's ``load_yaml`` filter and the way that Jinja calls a function. The
wrappers only pass the call on, except inside ``read`` and ``honouring_shebangs``, and for a file of Nodegrid
settings whose ``#!yaml`` is hidden by a byte order mark: its text may have come from a device.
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

_JINJA_TAG = re.compile(r"\{[{%#]")
# Salt functions that only pass data on. Any other gets real values, since it may act on them.
_DATA_FUNCTIONS = re.compile(r"(slsutil|defaults)\.|(grains|pillar|config)\.(get|filter_by)$")


@dataclass
class PillarSource:
    """What the pillar files of one minion say."""

    data: dict[Any, Any] = field(default_factory=dict)
    """The merged files, with a ``Scalar`` for each value that is not text."""
    has_errors: bool = False
    """Whether a file is missing from ``data``, because it did not render."""
    hidden_shebangs: dict[str, set[Any]] = field(default_factory=dict)
    """The files that a byte order mark makes Salt render in another way, with their top-level keys."""
    traced: dict[Any, Any] = field(default_factory=dict)
    """The merged files again, with ``placeholders`` for the altered values that Jinja was handed."""
    placeholders: Placeholders = field(default_factory=Placeholders)
    untraced: list[Scalar] = field(default_factory=list)
    """The altered values that a template could not take placeholders for."""


@dataclass
class _Render:
    """The state of the wrappers. Without ``source``, they only honour shebangs."""

    source: PillarSource | None = None
    cachedir: str = ""
    is_tracing: bool = False
    file: SourceFile | None = None  # the SLS file that is being rendered
    needs_tracing: bool = False
    include_keys: set[str] = field(default_factory=set)  # the top-level keys that files are included under

    def for_jinja(self, data: Any) -> Any:
        """Return parsed data as a template is to get it."""
        assert self.source is not None
        if self.is_tracing:
            return self.source.placeholders.insert(data)
        trial = Placeholders()
        trial.insert(data)
        self.needs_tracing = self.needs_tracing or bool(trial.scalars)
        return yaml_scalars.values_only(data)

    def file_name(self, path: str, relative: str) -> str:
        """Name a file for a message. The path of a checkout in Salt's cache would not help."""
        return relative if Path(path).is_relative_to(self.cachedir) else path


_current: ContextVar[_Render | None] = ContextVar("pillar_render", default=None)


def read(opts: Mapping[str, Any], render_files: Callable[[], tuple[Any, list[str]]]) -> PillarSource:
    """Call ``render_files``, which has Salt render pillar files and returns their data and errors."""
    source = PillarSource()
    render = _Render(source, opts["cachedir"])
    with _rendering(render):
        source.data, errors = render_files()
        source.has_errors = source.has_errors or bool(errors)
        if render.needs_tracing:
            render.is_tracing = True
            source.traced, _ = render_files()
    return source


@contextmanager
def honouring_shebangs() -> Iterator[None]:
    """Keep Salt from running Jinja on a ``#!yaml`` file that was saved with a byte order mark."""
    with _rendering(_Render()):
        yield


@contextmanager
def _rendering(render: _Render) -> Iterator[None]:
    _install_wrappers()
    token = _current.set(render)
    try:
        yield
    finally:
        _current.reset(token)


@functools.cache
def wrap_pillar_compiler() -> None:
    """Install the wrapper around the rendering of each pillar file."""
    salt.pillar.compile_template = functools.partial(_compile_template, salt.pillar.compile_template)


@functools.cache
def _install_wrappers() -> None:
    wrap_pillar_compiler()
    for owner, name, wrapper in (
        (salt.utils.jinja.SerializerExtension, "load_yaml", _load_yaml),
        (jinja2.sandbox.SandboxedEnvironment, "call", _call),
    ):
        setattr(owner, name, _as_method(wrapper, getattr(owner, name)))
    salt.utils.yamldumper.SafeOrderedDumper.add_representer(
        Placeholder, lambda dumper, placeholder: dumper.represent_str(str(placeholder))
    )


def _as_method(wrapper: Callable[..., Any], wrapped: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: wrapper(wrapped, *args, **kwargs)


def _load_yaml(wrapped: Callable[..., Any], extension: Any, value: Any) -> Any:
    """Wrap the filter behind ``import_yaml`` and ``load_yaml``."""
    loaded = wrapped(extension, value)
    render = _current.get()
    if not (render and render.file):
        return loaded
    file = SourceFile(render.file.name, render.file.source, str(value))
    if isinstance(value, jinja2.environment.TemplateModule):
        name = str(value.__name__)
        text, path, _ = extension.environment.loader.get_source(extension.environment, name)
        file = SourceFile(render.file_name(path, name), text, str(value))
    return render.for_jinja(_parse(file))


def _call(
    wrapped: Callable[..., Any], environment: Any, context: Any, function: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """Wrap a template's call of a function, so that no placeholder gets out of the template."""
    render = _current.get()
    is_salts = isinstance(function, salt.loader.lazy.LoadedFunc) and not _DATA_FUNCTIONS.match(function.name)
    if is_salts and render and render.source and render.is_tracing:
        args = render.source.placeholders.remove(args)
        kwargs = render.source.placeholders.remove(kwargs)
    return wrapped(environment, context, function, *args, **kwargs)


def _compile_template(
    wrapped: Callable[..., Any], template: str, renderers: Any, default: str, /, *args: Any, **kwargs: Any
) -> Any:
    """Wrap the function that renders one pillar file. Only for a top file does Salt name no SLS."""
    render = _current.get()
    if len(args) < 4:
        return wrapped(template, renderers, default, *args, **kwargs)
    content = Path(template).read_bytes()
    shebang = _hidden_shebang(content) if render or b"\nnodegrid:" in content else ""
    source = render.source if render else None
    if render is None or source is None:
        return wrapped(template, renderers, shebang or default, *args, **kwargs)

    sls_name = args[3]
    depth = sls_name.count(".") + (2 if Path(template).name == "init.sls" else 1)
    name = render.file_name(template, "/".join(Path(template).parts[-depth:]))
    file = SourceFile(name, content.decode(errors="replace"), "")
    render.file = file
    placeholders_before = len(source.placeholders.scalars)
    try:
        data = wrapped(template, _Renderers(renderers, render, file), shebang or default, *args, **kwargs)
    except Exception:  # noqa: BLE001 - Salt reports a broken file when it renders that itself
        source.untraced += source.placeholders.scalars[placeholders_before:]
        source.has_errors = source.has_errors or not render.is_tracing
        return {}
    finally:
        render.file = None

    pipe = shebang.replace(" ", "")
    reads_the_same = pipe in ("", default) or (pipe == "yaml" and not _JINJA_TAG.search(file.source))
    if isinstance(data, dict) and not reads_the_same:
        source.hidden_shebangs[name] = {*data, *render.include_keys}
    return data


def _hidden_shebang(content: bytes) -> str:
    """Return the renderers on a first line that Salt overlooks because of a byte order mark."""
    shebang = re.match(rb"#!(?!/)(.*)", content[3:]) if content.startswith(codecs.BOM_UTF8) else None
    return shebang[1].decode(errors="replace").strip() if shebang else ""


class _Renderers:
    """Salt's renderers for one file, with a ``yaml`` that keeps the text of values."""

    def __init__(self, renderers: Any, render: _Render, file: SourceFile) -> None:
        self._renderers = renderers
        self._render = render
        self._file = file

    def __contains__(self, name: str) -> bool:
        return name in self._renderers

    def __getitem__(self, name: str) -> Any:
        return self._yaml if name == "yaml" else self._renderers[name]

    def _yaml(self, text: io.StringIO | str, /, *args: Any, **kwargs: Any) -> Any:
        rendered = text if isinstance(text, str) else text.read()
        data = _copied(_parse(SourceFile(self._file.name, self._file.source, rendered))) or {}
        if not isinstance(data, dict):
            raise yaml.YAMLError("The file is not a mapping.")
        if "include" in data:  # Salt hands the defaults of an included file to Jinja
            data["include"] = self._render.for_jinja(data["include"])
            for _, entry in yaml_scalars.iter_children(data["include"]):
                for _, options in yaml_scalars.iter_children(entry):
                    self._render.include_keys.add(str(options.get("key")).partition(":")[0])
        return data


@functools.lru_cache(maxsize=64)
def _parse(file: SourceFile) -> Any:
    """Parse once what many minions share. The caller must copy the result."""
    return yaml_scalars.load(file)


def _copied(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _copied(item) for key, item in data.items()}
    return [_copied(item) for item in data] if isinstance(data, list) else data
