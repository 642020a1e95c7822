"""Validation of recipe keys and values, and its error messages."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, get_origin

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from hwnleq.config.recipe import TABLES, Recipe
from hwnleq.errors import InputError
from hwnleq.training.settings import MODELS

Values = dict[str, Any]  # by dotted key


def get_setting_fields(model: str | None) -> dict[str, FieldInfo]:
    """Every setting by dotted key, with those of one model or of all."""
    tables = [(name, kind) for name, kind in TABLES.items() if kind]
    tables += [("model", kind) for name, kind in MODELS.items() if model in (None, name)]
    top = {key: field for key, field in Recipe.model_fields.items() if key not in TABLES}
    return top | {
        f"{name}.{key}": field for name, kind in tables for key, field in kind.model_fields.items()
    }


def check_keys(values: Values, model: str | None) -> None:
    known = get_setting_fields(model)
    for key in values:
        table, _, name = key.rpartition(".")
        if key in known or (table in known and get_origin(known[table].annotation) is dict):
            continue
        if model:
            own = [each for each in known if each.startswith("model.")]
            raise InputError(
                f"The model {model} has no setting {key}. {format_suggestion(key, own)}"
            )
        if misplaced := [each for each in known if each.rpartition(".")[2] == name]:
            raise InputError(f"There is no setting {key}. Did you mean {' or '.join(misplaced)}?")
        siblings = [each for each in known if each.startswith(f"{table or name}.")]
        choices = siblings or (list(known) if table else ["source", "seed", *TABLES])
        raise InputError(f"There is no setting {key}. {format_suggestion(key, choices)}")


def check_value_types(values: Values) -> None:
    """Reject values that pydantic would coerce silently, or that TOML cannot store."""
    known = get_setting_fields(None)
    for key, value in values.items():
        annotation = getattr(known.get(key), "annotation", None)
        if isinstance(value, bool) and annotation not in (bool, bool | None):
            raise InputError(
                f"{key} = {value} is not allowed: it is not a boolean setting. Give a value."
            )
        if re.search("[\ud800-\udfff]", f"{key}{value}"):
            raise InputError(f"{key!r} = {value!r} is not UTF-8 text. Rename the file or variable.")
        if (table := key.rpartition(".")[0]) in values:
            raise InputError(f"{table} and {key} are both set. Give only the second.")


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    if close := get_close_matches(word.lower(), choices, n=1, cutoff=0.7):
        return f"Did you mean {close[0]}?"
    return f"Use one of {', '.join(choices)}."


def format_validation_error(error: ValidationError, values: Values) -> str:
    """One message for the first setting that pydantic rejected, with all accepted forms."""

    def get_key(location: tuple[int | str, ...]) -> str:
        table, *rest = map(str, location)
        rest = rest[1:] if table == "model" else rest  # pydantic puts the model's name there
        if table not in TABLES:
            return table
        entry = ".".join([table, *rest[:2]])  # of a setting that is a table itself
        return entry if entry in values else ".".join([table, *rest[:1]])

    key = get_key(error.errors()[0]["loc"])
    reasons = dict.fromkeys(
        re.sub(r"^Value error, |, unable to parse.*|\.$", "", each["msg"]).replace("Input", "it")
        for each in error.errors()
        if get_key(each["loc"]) == key
    )
    given = f"{key} = {values[key]!r}" if key in values else f"[{key}]"
    return f"{given[:200]} is not allowed: {', or '.join(reasons)}."
