"""
Renders pillar files so that the text of their values is kept.

Salt has no hook for this: by the time that an external pillar runs, ``22:23`` is 1343. So this module wraps
two of Salt's internals, ``salt.pillar.compile_template`` and Jinja's ``load_yaml`` filter. Both wrappers only
pass the call on, except inside ``read`` and ``honouring_shebangs``.
"""

from __future__ import annotations

import codecs
import functools
import io
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import salt.pillar
import salt.utils.jinja
import salt.utils.yamldumper
import yaml

from . import yaml_scalars
from .yaml_scalars import Scalar, SourceFile

_PLACEHOLDER = re.compile(r"estate_imported_(\d+)_", re.IGNORECASE)
_JINJA_TAG = re.compile(r"\{[{%#]")
_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "lt", "le", "gt", "ge")


@dataclass
class Source:
    """What the pillar files of one minion say."""

    data: dict[Any, Any] = field(default_factory=dict)
    """The merged files, with a ``Scalar`` for each value that is not text."""
    imported: list[Scalar] = field(default_factory=list)
    """The values that YAML altered in files that Jinja imported. ``data`` has a placeholder for each."""
    hidden_shebangs: dict[str, list[Any]] = field(default_factory=dict)
    """The files that a byte order mark makes Salt render in another way, with their top-level keys."""
    is_exact: bool = True
    """Whether ``values_only(data)`` is what Salt itself renders."""

    def imported_in(self, text: str) -> list[Scalar]:
        """Return the imported values whose placeholders are in ``text``."""
        indexes = map(int, _PLACEHOLDER.findall(text)) if self.imported else ()
        return [self.imported[index] for index in indexes if index < len(self.imported)]


@dataclass
class _Render:
    """The state of the wrappers. Without ``source``, they only honour shebangs."""

    source: Source | None = None
    cachedir: str = ""
    file: SourceFile | None = None  # the SLS file whose imports get placeholders


_current: ContextVar[_Render | None] = ContextVar("pillar_render", default=None)


class _Placeholder(str):
    """
    Stands for an imported value on its way through Jinja.

    It prints as a unique word, so the value can be found wherever a template puts it. In conditions and
    arithmetic it acts as the value.
    """

    value: Any

    def __bool__(self) -> bool:
        return bool(self.value)

    def __eq__(self, other: object) -> bool:
        return bool(self.value == _value_of(other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)


def _value_of(operand: Any) -> Any:
    return operand.value if isinstance(operand, _Placeholder) else operand


def _operate(name: str, left: Any, right: Any) -> Any:
    if type(left) is str or type(right) is str:  # as when a filter sorts keys
        return getattr(operator, name)(str(left), str(right))
    return getattr(operator, name)(_value_of(left), _value_of(right))


for _name in _OPERATORS:
    setattr(_Placeholder, f"__{_name}__", lambda self, other, name=_name: _operate(name, self, other))
    setattr(_Placeholder, f"__r{_name}__", lambda self, other, name=_name: _operate(name, other, self))


def _with_placeholders(data: Any, source: Source) -> Any:
    if isinstance(data, dict):
        return {
            _with_placeholders(key, source): _with_placeholders(item, source) for key, item in data.items()
        }
    if isinstance(data, list):
        return [_with_placeholders(item, source) for item in data]
    if not isinstance(data, Scalar):
        return data
    if not data.is_altered or data.text.lower() in ("true", "false"):
        return data.value
    placeholder = _Placeholder(f"estate_imported_{len(source.imported)}_")
    placeholder.value = data.value
    source.imported.append(data)
    source.is_exact = False
    return placeholder


def _load_yaml(salts_own: Callable[..., Any], extension: Any, value: Any) -> Any:
    """Wrap the filter behind ``import_yaml`` and ``load_yaml``."""
    loaded = salts_own(extension, value)
    render = _current.get()
    if not (render and render.source and render.file):
        return loaded
    file = SourceFile(render.file.name, render.file.source, str(value))
    if isinstance(value, jinja2.environment.TemplateModule):
        environment = extension.environment
        name = str(value.__name__)
        text, path, _ = environment.loader.get_source(environment, name)
        file = SourceFile(_file_name(path, name, render.cachedir), text, str(value))
    return _with_placeholders(yaml_scalars.load(file), render.source)


def _file_name(path: str, relative: str, cachedir: str) -> str:
    """Name a file for a message. The path of a checkout in Salt's cache would not help."""
    return relative if cachedir and Path(path).is_relative_to(cachedir) else path


@functools.lru_cache(maxsize=64)
def _parse(file: SourceFile) -> Any:
    """Parse once what many minions share. The caller must copy the result."""
    return yaml_scalars.load(file)


def _copied(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _copied(item) for key, item in data.items()}
    return [_copied(item) for item in data] if isinstance(data, list) else data


class _Renderers:
    """Salt's renderers for one file, with a ``yaml`` that keeps the text of values."""

    def __init__(self, renderers: Any, file: SourceFile) -> None:
        self._renderers = renderers
        self._file = file

    def __contains__(self, name: str) -> bool:
        return name in self._renderers

    def __getitem__(self, name: str) -> Any:
        return self._yaml if name == "yaml" else self._renderers[name]

    def _yaml(self, text: io.StringIO | str, *args: Any, **kwargs: Any) -> Any:
        rendered = text if isinstance(text, str) else text.read()
        data = _copied(_parse(SourceFile(self._file.name, self._file.source, rendered))) or {}
        if not isinstance(data, dict):
            raise yaml.YAMLError("The file is not a mapping.")
        if "include" in data:  # Salt acts on it, and hands its defaults to Jinja
            data["include"] = yaml_scalars.values_only(data["include"])
        return data


def _hidden_shebang(content: bytes) -> str:
    """Return the renderers on a first line that Salt overlooks because of a byte order mark."""
    shebang = re.match(rb"#!(?!/)(.*)", content[3:]) if content.startswith(codecs.BOM_UTF8) else None
    return shebang[1].decode(errors="replace").strip() if shebang else ""


def _compile_template(
    salts_own: Callable[..., Any], template: str, renderers: Any, default: str, *args: Any, **kwargs: Any
) -> Any:
    """Wrap the function that renders one pillar file. Only for a top file does Salt name no SLS."""
    render = _current.get()
    if render is None or len(args) < 4:
        return salts_own(template, renderers, default, *args, **kwargs)
    content = Path(template).read_bytes()
    shebang = _hidden_shebang(content)
    if render.source is None:
        return salts_own(template, renderers, shebang or default, *args, **kwargs)

    sls_name = args[3]
    depth = sls_name.count(".") + (2 if Path(template).name == "init.sls" else 1)
    name = _file_name(template, "/".join(Path(template).parts[-depth:]), render.cachedir)
    file = SourceFile(name, content.decode(errors="replace"), "")
    renderers = _Renderers(renderers, file)
    data = _compile(render, file, lambda: salts_own(template, renderers, shebang or default, *args, **kwargs))

    pipe = shebang.replace(" ", "")
    reads_the_same = pipe in ("", default) or (pipe == "yaml" and not _JINJA_TAG.search(file.source))
    if isinstance(data, dict) and not reads_the_same:
        render.source.hidden_shebangs[name] = list(data)
    return data


def _compile(render: _Render, file: SourceFile, compile_file: Callable[[], Any]) -> Any:
    """Render a file with placeholders or, if a filter cannot take one, without."""
    assert render.source is not None
    imported = len(render.source.imported)
    for with_placeholders in (file, None):
        render.file = with_placeholders
        try:
            return compile_file()
        except Exception:  # noqa: BLE001 - Salt reports it when it renders the file itself
            render.source.is_exact = False
        if len(render.source.imported) == imported:
            break
    return {}


@functools.cache
def _install_wrappers() -> None:
    extension = salt.utils.jinja.SerializerExtension
    salts_load_yaml = extension.load_yaml
    extension.load_yaml = lambda self, value: _load_yaml(salts_load_yaml, self, value)
    salt.pillar.compile_template = functools.partial(_compile_template, salt.pillar.compile_template)
    salt.utils.yamldumper.SafeOrderedDumper.add_representer(
        _Placeholder, lambda dumper, placeholder: dumper.represent_str(str(placeholder))
    )


@contextmanager
def _rendering(render: _Render) -> Iterator[None]:
    _install_wrappers()
    token = _current.set(render)
    try:
        yield
    finally:
        _current.reset(token)


@contextmanager
def honouring_shebangs() -> Iterator[None]:
    """Keep Salt from running Jinja on a ``#!yaml`` file that was saved with a byte order mark."""
    with _rendering(_Render()):
        yield


def read(opts: Mapping[str, Any], render_files: Callable[[], tuple[Any, list[str]]]) -> Source:
    """Call ``render_files``, which has Salt render pillar files and returns their data and errors."""
    source = Source()
    with _rendering(_Render(source, opts["cachedir"])):
        source.data, errors = render_files()
    source.is_exact = source.is_exact and not errors
    return source
