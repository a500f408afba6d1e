"""From the model to the text of a package's files."""

import subprocess
import sys
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from acpgen.codegen import leniency, overlay, pydantic_models, python, stubs
from acpgen.codegen.glossary import Glossary
from acpgen.codegen.model import Api, Class, GenerateError
from acpgen.codegen.structs import Structs
from acpgen.rpc.errors import needs_extra

with needs_extra("codegen"):
    import jinja2
    import ruff  # type: ignore[import-untyped]

Files = dict[str, str]
_RUFF = ["--isolated", "--no-cache", "--no-respect-gitignore", "--quiet", "--line-length=120", "--target-version=py311"]


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["literal"] = python.literal
    return environment


def fill(template: str, **values: Any) -> str:
    return _environment().get_template(f"{template}.jinja").render(values)


def package(api: Api, pin: Mapping[str, str]) -> Files:
    """The files of a package, by their paths inside it."""
    handshake = overlay.opening(api)
    if handshake is None:
        raise GenerateError("the schema has no `initialize` request for an agent, so it is not ACP's")
    structs = Structs(api)
    classes = [structs.view(cls) for cls in api.classes.values()]
    effects, scopes = stubs.state(api)
    meanings = _alias_meanings(api)
    common: dict[str, Any] = {
        "version": api.version,
        "pin": dict(pin),
        "classes": classes,
        "aliases": [
            (alias.name, meanings[alias.name], python.docstring(structs.glossary.of_alias(alias), indent=0))
            for alias in api.aliases.values()
        ],
        "run_time_aliases": list(structs.run_time_aliases()),
        "defaults": [(view.default, view.name) for view in classes if view.default],
        "bindings": stubs.bindings(api),
        "effects": effects,
        "scopes": scopes,
    }

    def flavour(source: str, abstract: tuple[str, ...], *own: str) -> Files:
        methods = [stubs.method_view(api, method, abstract) for method in api.methods]
        opening = methods[api.methods.index(handshake)]
        roles = stubs.roles(api, methods, opening)
        values = common | {
            "source": source,
            "methods": methods,
            "opening": opening,
            "offer": stubs.offer(api, handshake, abstract),
            "offer_doc": stubs.offer_doc(api, handshake),
            "roles": roles,
            "role_names": [role.name + suffix for role in roles for suffix in ("", "Caller")],
        }
        return {
            f"{name}.py": fill(f"{name}.py", **values) for name in ("__init__", "_aliases", "_stubs", "methods", *own)
        }

    files = flavour("_structs", (), "_structs", "_rules", *["state"] * bool(effects or scopes))
    models = flavour("_models", ("list", "dict")) | {"_models.py": pydantic_models.source(api)}
    return tidy(files | {f"pydantic/{name}": text for name, text in models.items()}) | {"py.typed": ""}


def _alias_meanings(api: Api) -> dict[str, str]:
    open_enums = leniency.open_enums(api)
    return {
        name: python.union(api, alias.members) + " | Unlisted" * (name in open_enums)
        for name, alias in api.aliases.items()
    }


def reference(api: Api, name: str) -> str:
    """The page that lists a package's methods and types."""
    glossary = Glossary(api)
    titles = {"agent": "Agent", "client": "Client", "both": "Both sides", "proxy": "Proxy", "protocol": "The runtime"}
    sections = {
        title: [(m, stubs.method_view(api, m), stubs.gate_facts(m)) for m in api.methods if m.side == side]
        for side, title in titles.items()
    }
    types: dict[str, tuple[str, list[str]]] = {
        alias: (glossary.of_alias(api.aliases[alias]), [f"`{meaning}`"])
        for alias, meaning in _alias_meanings(api).items()
    }
    types |= {cls.name: (glossary.of_class(cls), _field_rows(glossary, cls)) for cls in api.classes.values()}
    return fill("reference.md", name=name, version=api.version, sections=sections, types=types)


def _field_rows(glossary: Glossary, cls: Class) -> list[str]:
    api = glossary.api
    rows = [f"`{cls.tag_names[key]}` is always `{python.literal(tag)}`." for key, tag in cls.constants.items()]
    for field in cls.fields.values():
        # Nearly every type has `_meta`, so the page explains it once.
        if field.wire != "_meta" or field.patch:
            hint, default = python.field_annotation(api, field, limits=False), python.default(api, field)
            rows.append(f"`{field.name}: {hint}{f' = {default}' if default else ''}`. {glossary.of_field(cls, field)}")
    return rows + [f"`extra: dict[str, Any]`. {glossary.shapes['extra']}"] * cls.open


def tidy(files: Files) -> Files:
    """Drop the imports that a module does not use, sort the rest, and format it."""
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        for name, text in files.items():
            (root / name).parent.mkdir(exist_ok=True)
            (root / name).write_text(text, encoding="utf-8", newline="\n")
        run_ruff = [sys.executable, "-P", "-m", ruff.__name__]
        isort = "lint.isort={known-first-party=['acpgen'], known-third-party=['pydantic']}"
        for command in (["check", "--fix-only", "--select=F401,I,RUF022", "--config", isort], ["format"]):
            done = subprocess.run([*run_ruff, *command, *_RUFF, "."], cwd=root, capture_output=True, text=True)
            if done.returncode:
                raise GenerateError(f"ruff refused the generated code: {done.stdout}{done.stderr}")
        return {name: (root / name).read_text(encoding="utf-8") for name in files}
