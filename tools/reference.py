"""Writes the reference pages and the pillar's JSON Schema from the models and docstrings."""

from __future__ import annotations

import ast
import json
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from saltext_estate.deployd.config import DeploydConfig
from saltext_estate.estate.config import EstateConfig
from saltext_estate.infralib.config.schema import Config
from saltext_estate.infralib.config.settings import Settings
from saltext_estate.k8s_bringup.config import BringupConfig
from saltext_estate.nodegrid.config import NodegridConfig, ProxyConfig
from saltext_estate.proxmox_vm.config import ProxmoxConfig
from saltext_estate.rancher.config import RancherConfig

ROOT = Path(__file__).resolve().parent.parent
NOTICE = "`make reference` writes this page."
KINDS = {"_modules": "Execution functions", "_states": "States", "_runners": "Runners"}


class Infralib(Settings, Config):
    """One Infralib account, or what several share."""

    accounts: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """By name, each with any of the keys above."""


class Pillar(BaseModel):
    """The pillar keys that saltext-estate reads."""

    estate: EstateConfig | None = None
    proxy: ProxyConfig | None = None
    nodegrid: NodegridConfig | None = None
    deployd: DeploydConfig | None = None
    k8s_bringup: BringupConfig | None = None
    infralib: Infralib | None = None
    proxmox_vm: ProxmoxConfig | None = None
    rancher: RancherConfig | None = None


def _rows(schema: dict[str, Any], model: dict[str, Any], prefix: str) -> Iterator[str]:
    for name, field in model["properties"].items():
        shape = field.get("anyOf", [field])[0]
        item = shape.get("items") or shape.get("additionalProperties")
        step = (
            {"array": ":N", "object": ":NAME"}[shape["type"]]
            if isinstance(item, dict) and "$ref" in item
            else ""
        )
        reference = (item if step else shape).get("$ref")
        inner = schema["$defs"][reference.split("/")[-1]] if reference else None
        default = field.get("default")
        shown = "" if inner or default is None else f"`{json.dumps(default).strip(chr(34))}`"
        shown = "required" if name in model.get("required", ()) else shown
        yield f"| `{prefix}{name}` | {shown} | {field.get('description') or (inner or {})['description']} |"
        if inner:
            yield from _rows(schema, inner, f"{prefix}{name}{step}:")


def functions(folder: str) -> Iterator[tuple[str, ast.FunctionDef]]:
    for file in sorted((ROOT / folder).glob("*.py")):
        for node in ast.parse(file.read_text()).body:
            if isinstance(node, ast.FunctionDef) and not node.name.startswith(("_", "mod_")):
                yield f"{file.stem}.{node.name.rstrip('_')}", node


def docstring(function: ast.FunctionDef) -> str:
    return ast.get_docstring(function) or ""


def _entry(name: str, function: ast.FunctionDef) -> str:
    function.args.kwarg = None
    for argument in function.args.args:
        argument.annotation = None
    prose, language, example = re.split(
        r"(?:CLI Example:\s*)?\.\. code-block:: (\w+)\n\n", docstring(function)
    )
    signature = f"`{name}({ast.unparse(function.args)})`"
    code = f"```{language}\n{textwrap.dedent(example)}\n```"
    return f"### {name}\n\n{signature}\n\n{prose.replace('``', '`')}{code}\n"


def _partial(schema: Any) -> Any:
    """An editor sees one file, but pillar is merged from several, so no key is required of it."""
    if isinstance(schema, dict):
        return {key: _partial(value) for key, value in schema.items() if key != "required"}
    return schema


def pages() -> dict[Path, str]:
    schema = Pillar.model_json_schema()
    table = "| Key | Default | Meaning |\n|---|---|---|"
    pillar = [
        f"# Pillar reference\n\n{NOTICE} [pillar.example](../../pillar.example) shows every key in use, and",
        "[pillar.schema.json](../pillar.schema.json) gives editors the same keys.",
    ]
    for key, field in schema["properties"].items():
        pillar += [f"\n## {key}\n\n{table}", *_rows(schema, {"properties": {key: field}}, "")]
    listing = [f"# Function reference\n\n{NOTICE}\n"]
    for folder, title in KINDS.items():
        listing += [f"## {title}\n", *(_entry(name, function) for name, function in functions(folder))]
    return {
        ROOT / "docs/reference/pillar.md": "\n".join(pillar) + "\n",
        ROOT / "docs/pillar.schema.json": json.dumps(_partial(schema), indent=1) + "\n",
        ROOT / "docs/reference/functions.md": "\n".join(listing),
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
