"""Every setting of a recipe as Markdown tables, made from the schema."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from hwnleq.config.recipe import TABLES, Recipe
from hwnleq.errors import InputError
from hwnleq.link.settings import PRESETS
from hwnleq.settings import Settings
from hwnleq.training.settings import MODELS

_BOUNDS = {"minimum": ">=", "exclusiveMinimum": ">", "maximum": "<=", "exclusiveMaximum": "<"}
_LATE_BOUNDS = {"ge": "minimum", "le": "maximum"}  # as pydantic names those after a validator
_TYPES = {"boolean": "true or false"}


def format_settings(name: str | None = None) -> str:
    """The settings of one table or model, or of a whole recipe."""
    if name in MODELS:
        return _format_section(f"Model `{name}`", MODELS[name], _list_keys(MODELS[name]))
    sections = {name: _format_table_section(name) for name in TABLES}
    if name is None:
        return "\n".join(
            [_format_section("Top level", Recipe, ["source", "seed"]), *sections.values()]
        )
    if name not in sections:
        raise InputError(f"There is no table {name}. Use one of {', '.join([*TABLES, *MODELS])}.")
    return sections[name]


def _format_table_section(name: str) -> str:
    if (kind := TABLES[name]) is None:
        return _format_model_sections()
    section = _format_section(f"`[{name}]`", kind, _list_keys(kind))
    return (
        section + "\n" + _format_defaults(PRESETS, _list_keys(kind)) if name == "link" else section
    )


def _format_model_sections() -> str:
    """A setting that most models have is described once, with each model's default."""
    uses = Counter(key for kind in MODELS.values() for key in _list_keys(kind))
    shared = [key for key, count in uses.items() if 2 * count > len(MODELS)]
    owners = {
        key: next(kind for kind in MODELS.values() if key in _list_keys(kind)) for key in shared
    }
    rows = [_describe_setting(owners[key], key) for key in shared]
    defaults = {
        name: {key: _get_default(kind, key) for key in _list_keys(kind)}
        for name, kind in MODELS.items()
    }
    sections = [
        "### `[model]`\n\n`name` selects the model. Most models have these settings.\n",
        _format_markdown_table(
            ["Setting", "Type", "Description"], [[row[0], *row[2:]] for row in rows]
        ),
        _format_defaults(defaults, shared),
    ]
    for name, kind in MODELS.items():
        own = [key for key in _list_keys(kind) if key not in shared]
        sections.append(_format_section(f"Model `{name}`", kind, own))
    return "\n".join(sections)


def _format_section(title: str, kind: type[Settings], keys: Sequence[str]) -> str:
    summary = f"{kind.__doc__}\n\n" if kind.__doc__ and kind is not Recipe else ""
    rows = [_describe_setting(kind, key) for key in keys]
    table = _format_markdown_table(["Setting", "Default", "Type", "Description"], rows)
    return f"### {title}\n\n{summary}{table}"


def _format_defaults(columns: dict[str, dict[str, Any]], keys: Sequence[str]) -> str:
    rows = [
        [f"`{key}`", *(_format_value(each.get(key)) for each in columns.values())] for key in keys
    ]
    return _format_markdown_table(["Default of", *columns], rows)


def _list_keys(kind: type[Settings]) -> list[str]:
    return [key for key in kind.model_fields if key != "name"]


def _get_default(kind: type[Settings], key: str) -> Any:
    field = kind.model_fields[key]
    return None if field.is_required() else field.get_default(call_default_factory=True)


def _describe_setting(kind: type[Settings], key: str) -> list[str]:
    # A model that only changes a default leaves the description to the class above it.
    fields = (getattr(each, "model_fields", {}).get(key) for each in kind.__mro__)
    description = next((field.description for field in fields if field and field.description), "")
    value_type = _describe_type(kind.model_json_schema()["properties"][key])
    return [
        f"`{key}`",
        _format_value(_get_default(kind, key)),
        value_type,
        " ".join(description.split()),
    ]


def _describe_type(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return ", or ".join(
            _describe_type(each) for each in schema["anyOf"] if each.get("type") != "null"
        )
    if "enum" in schema or "const" in schema:
        return ", ".join(map(_format_value, schema.get("enum") or [schema["const"]]))
    if schema["type"] == "array":
        return f"list of {_describe_type(schema['items'])}"
    if schema["type"] == "object":
        return f"table of {_describe_type(schema['additionalProperties'])}"
    schema = schema | {name: schema[key] for key, name in _LATE_BOUNDS.items() if key in schema}
    bounds = [
        f"{sign} {_format_number(schema[key])}" for key, sign in _BOUNDS.items() if key in schema
    ]
    return f"{_TYPES.get(schema['type'], schema['type'])} {', '.join(bounds)}".strip()


def _format_number(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:g}"


def _format_value(value: Any) -> str:
    if value is None or value == {}:
        return ""
    return _format_number(value) if type(value) in (int, float) else f"`{json.dumps(value)}`"


def _format_markdown_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "".join(
        "| " + " | ".join(c.replace("|", r"\|") for c in line) + " |\n" for line in lines
    )
