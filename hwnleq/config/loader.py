"""Loading a recipe from a source and overrides, and serializing it to TOML."""

import os
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial, reduce
from pathlib import Path
from typing import Any, TypeIs, get_args, get_origin

import tomli_w
from pydantic import ValidationError

from hwnleq.config.recipe import MANIFEST, RECIPE, TABLES_BY_KIND, Recipe, get_source_kind
from hwnleq.config.validation import (
    Values,
    check_keys,
    check_value_types,
    format_suggestion,
    format_validation_error,
    get_setting_fields,
)
from hwnleq.errors import InputError
from hwnleq.link import settings as link
from hwnleq.signals.settings import list_paths
from hwnleq.training.schema import PaperModelSettings
from hwnleq.training.settings import MODELS

MAX_RECIPE_BYTES = 2**20
PATH_KEYS = ("source", "capture.tx", "train.base_design")
SETTING_BY_PARAMETER = {
    "model": "model.name",
    "tx": "capture.tx",
    "rx_key": "capture.rx_key",
    "tx_key": "capture.tx_key",
    "device": "train.device",
    "part": "hardware.part",
    "clock_mhz": "hardware.clock_mhz",
}

StrPath = str | os.PathLike[str]
StrPaths = StrPath | Sequence[StrPath]  # one file, or one per rail


def is_paths(value: object) -> TypeIs[StrPaths]:
    items = value if isinstance(value, list | tuple) else [value]
    return bool(items) and all(isinstance(item, str | os.PathLike) for item in items)


def list_source_paths(paths: StrPaths) -> tuple[str, ...]:
    items = [paths] if isinstance(paths, str | os.PathLike) else paths
    return tuple(os.fspath(item) for item in items)


def format_source_name(source: StrPaths) -> str:
    return ", ".join(Path(path).name for path in list_source_paths(source))


def load_recipe(source: StrPaths, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """`source` is a preset, a capture, a QONNX model, a recipe or a run directory.

    Paths are relative to their recipe file, or else to the working directory. An override of
    None restores the default.
    """
    return _build_recipe(
        *_merge_overrides(
            _load_base_values(source), _resolve_paths(flatten_tables(overrides or {}), Path())
        )
    )


def has_model_name(source: StrPaths, overrides: Mapping[str, Any]) -> bool:
    """Whether `source` or `overrides` name a model, so that it is not the default."""
    return (_load_base_values(source) | flatten_tables(overrides)).get("model.name") is not None


def merge_parameters(settings: Mapping[str, Any] | None, **options: Any) -> Values:
    """Merge `settings` with the API parameters that are shorthand for a setting."""
    values = flatten_tables(settings or {})
    for option, value in options.items():
        key = SETTING_BY_PARAMETER[option]
        value = _map_paths(key, value, str)
        if value is not None and values.setdefault(key, value) != value:
            raise InputError(f"`{option}` and the setting {key} disagree. Give only one of them.")
    return values


def expand_path(path: StrPath) -> Path:
    """Expand ~ where it names a home directory."""
    if "\0" in str(path):
        raise InputError(f"The path {path!r} contains a NUL character. Write / in paths, not \\.")
    return Path(os.path.expanduser(path))  # noqa: PTH111  (pathlib refuses a name like ~old.mat)


def find_recipe_file(source: StrPaths) -> Path | None:
    """The recipe that `source` names, if it names one."""
    if len(paths := list_source_paths(source)) != 1:
        return None
    path = expand_path(paths[0])
    if paths[0] not in link.PRESETS and (path / MANIFEST).is_file():
        return path / RECIPE
    return path if path.suffix.lower() == ".toml" else None


def to_toml(recipe: Recipe, directory: Path) -> str:
    return tomli_w.dumps(to_stored_tables(recipe, directory))


def to_stored_tables(recipe: Recipe, directory: Path) -> dict[str, Any]:
    """The recipe as stored in `directory`. Paths inside it are relative, so it can move."""
    values = flatten_tables(recipe.to_tables())
    to_relative = partial(to_relative_path, directory=directory)
    return _nest_values({key: _map_paths(key, value, to_relative) for key, value in values.items()})


def to_relative_path(path: str, directory: Path) -> str:
    inside = Path(path).is_relative_to(directory := directory.resolve())
    return Path(path).relative_to(directory).as_posix() if inside else path


def get_source_files(recipe: Recipe) -> dict[str, str]:
    """The files that a recipe names, by key. Later rails have keys such as `source.1`."""
    values = flatten_tables(recipe.to_tables())
    return {
        f"{key}.{index}" if index else key: path
        for key in PATH_KEYS
        if _is_path(key, values.get(key))
        for index, path in enumerate(list_paths(values[key]))
    }


def create_missing_file_error(key: str, path: str) -> InputError:
    if key == "train.base_design":
        return InputError(f"There is no file {path}. Retune the original run again.")
    if not key.startswith("source"):
        return InputError(f"There is no file {path}. Check the path in `tx` or capture.tx.")
    return InputError(
        f"There is no file {path}. Give a capture, a recipe (.toml), a QONNX model (.onnx) or one "
        f"of the link presets {', '.join(link.PRESETS)}."
    )


def parse_assignments(assignments: Iterable[str]) -> Values:
    """Read KEY=VALUE pairs from the command line."""
    values: Values = {}
    for assignment in assignments:
        key, text = split_assignment(assignment, "--set KEY=VALUE")
        key, value = (
            SETTING_BY_PARAMETER["model"] if key == "model" else key,
            parse_value(key, text),
        )
        if values.setdefault(key, value) != value:
            fix = f'Give one list: {key}=["I_FILE", "Q_FILE"]' if key in PATH_KEYS else "Give one"
            raise InputError(f"{key} has two values, {values[key]!r} and {value!r}. {fix}.")
    return values


def split_assignment(assignment: str, form: str) -> tuple[str, str]:
    key, equals, text = assignment.partition("=")
    if not equals or not key.strip():
        raise InputError(f"Cannot read {assignment!r}. Write {form}, with no space around the =.")
    return key.strip(), text.strip()


def parse_value(key: str, text: str) -> Any:
    """A TOML value, or else the bare text. Empty text selects the default."""
    kind = getattr(get_setting_fields(None).get(key), "annotation", None)
    is_text = kind is str or (str in get_args(kind) and get_origin(kind) is not dict)
    if key == "model.hidden" and text[:1].isdigit():
        text = f"[{text}]"
    if not is_text or text.startswith('"') or (key in PATH_KEYS and text.startswith("[")):
        with suppress(ValueError, RecursionError):
            return tomllib.loads(f"value = {text}")["value"]
    return text or None


def flatten_tables(tables: Mapping[str, Any], prefix: str = "") -> Values:
    values: Values = {}
    for name, value in tables.items():
        key = prefix + name
        if isinstance(value, Mapping):
            values |= flatten_tables(value, f"{key}.")
        else:
            values["model.name" if key == "model" else key] = value
    return values


def _nest_values(values: Values) -> dict[str, Any]:
    root: dict[str, Any] = {}
    for key, value in values.items():
        *tables, name = key.split(".", 2)
        reduce(lambda outer, table: outer.setdefault(table, {}), tables, root)[name] = value
    return root


def _load_base_values(source: StrPaths) -> Values:
    if (path := find_recipe_file(source)) is None:
        return _resolve_paths({"source": source}, Path())
    return _resolve_paths(flatten_tables(_read_toml(path)), path.parent)


def _read_toml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"There is no recipe {path}. Check the path.")
    if path.stat().st_size > MAX_RECIPE_BYTES:
        raise InputError(f"{path} is larger than 1 MiB, the limit for a recipe. Check the path.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        number = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1] if number else text.strip().rpartition("\n")[2]
        raise InputError(
            f"{path} is not valid TOML: {error}: {line.strip()[:100]!r}. Write KEY = VALUE, with "
            "text in straight quotes, a point in decimals, and / in paths."
        ) from None


def _is_path(key: str, value: object) -> bool:
    if key not in PATH_KEYS or not is_paths(value) or value == "":
        return False
    return not (key == "source" and isinstance(value, str) and value in link.PRESETS)


def _map_paths(key: str, value: Any, convert: Callable[[str], str]) -> Any:
    """`value` with `convert` applied to each path in it. A list of one path becomes that path."""
    if key in PATH_KEYS and isinstance(value, list | tuple) and len(value) == 1:
        (value,) = value
    if not _is_path(key, value):
        return value
    paths = [convert(path) for path in list_source_paths(value)]
    return paths if len(paths) > 1 else paths[0]


def _resolve_paths(values: Values, base: Path) -> Values:
    to_absolute = partial(_to_absolute_path, base=base)
    return {key: _map_paths(key, value, to_absolute) for key, value in values.items()}


def _to_absolute_path(path: StrPath, base: Path) -> str:
    full_path = base / expand_path(path)
    return str(
        full_path.parent.resolve() / full_path.name
    )  # a symlink's own suffix gives the format


def _merge_overrides(base: Values, overrides: Values) -> tuple[Values, set[str]]:
    """Apply overrides, first dropping what belonged to a replaced model, variant or source."""

    def is_replaced(key: str) -> bool:
        return key in overrides and key in base and overrides[key] != base[key]

    if is_replaced("model.name"):
        base = {key: value for key, value in base.items() if not key.startswith("model.")}
    variant, kind = overrides.get("model.variant"), MODELS.get(str(base.get("model.name")))
    if (
        kind
        and issubclass(kind, PaperModelSettings)
        and variant
        and variant != base.get("model.variant")
    ):
        previous = kind.model_validate({"variant": "correction" if variant == "paper" else "paper"})
        defaults = flatten_tables({"model": previous.model_dump(exclude={"name"})})
        base = {key: value for key, value in base.items() if defaults.get(key) != value}
    if is_replaced("source") and isinstance(base["source"], str):
        defaults = flatten_tables({"link": link.PRESETS.get(base["source"], {})})
        base = {key: value for key, value in base.items() if defaults.get(key) != value}
    values = {key: value for key, value in (base | overrides).items() if value is not None}
    check_keys(base | overrides, None)
    return values, {key for key in overrides if key in values}


def _build_recipe(values: Values, overridden: set[str]) -> Recipe:
    if not is_paths(values.get("source")):
        raise InputError(
            'The recipe names no source. Put source = "PRESET or FILE" above its first table, '
            "or give source in `settings`."
        )
    source = values["source"]
    used_tables = TABLES_BY_KIND[kind := get_source_kind(source)]
    for key in list(values):
        is_file_setting = kind == "link" and key in (
            "capture.tx",
            "capture.rx_key",
            "capture.tx_key",
        )
        if is_file_setting or ("." in key and key.partition(".")[0] not in used_tables):
            if key in overridden:
                descriptions = {
                    "link": "a link preset",
                    "capture": "a capture",
                    "qonnx": "a QONNX model",
                }
                raise InputError(
                    f"{key} has no effect, because {format_source_name(source)} is "
                    f"{descriptions[kind]}. Remove it."
                )
            del values[key]
    if "model" in used_tables:
        name = values.setdefault("model.name", _select_default_model(list_paths(source)[0], values))
        if not isinstance(name, str) or name not in MODELS:
            raise InputError(f"There is no model {name!r}. {format_suggestion(str(name), MODELS)}")
        check_keys(values, name)
    check_value_types(values)
    try:
        recipe = Recipe.model_validate({table: {} for table in used_tables} | _nest_values(values))
    except ValidationError as error:
        raise InputError(format_validation_error(error, values)) from None
    if "llr" in (recipe.hardware.outputs or ()) and recipe.model and not recipe.model.llr_bits:
        raise InputError('hardware.outputs includes "llr". Set model.llr_bits, for example to 6.')
    return resolve_link(recipe)


def resolve_link(recipe: Recipe) -> Recipe:
    """Fill in the preset's value of each link setting that `recipe` leaves open."""
    if recipe.link is None:
        return recipe
    return recipe.model_copy(update={"link": link.resolve_preset(recipe.first_source, recipe.link)})


def _select_default_model(source: str, values: Values) -> str:
    """Split-step for a known fiber. `pipeline.default_model` revises this for real symbols."""
    if source in link.PRESETS:
        if "cutoff_ratio" in link.PRESETS[source]:
            return "trellis"
        fiber = "spans" in link.PRESETS[source]
    elif "capture.fiber_km" in values:
        fiber = bool(values["capture.fiber_km"])
    else:
        fiber = _declares_fiber(Path(source))
    return "split-step" if fiber else "mlp"


def _declares_fiber(path: Path) -> bool:
    from hwnleq.io.rates import read_file_setting
    from hwnleq.io.source import BINARY_READERS, open_source

    if path.suffix.lower() not in BINARY_READERS or not path.is_file():
        return False
    with ExitStack() as stack:
        return bool(read_file_setting(open_source(path, stack), "fiber_km", 0))
