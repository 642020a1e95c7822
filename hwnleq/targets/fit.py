"""The fit rule: whether a resource vector fits an FPGA part, and which settings would fit."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from hwnleq.errors import CheckError, InputError
from hwnleq.targets.parts import PARTS, RESOURCES, Part, find_part
from hwnleq.targets.resources import Usage
from hwnleq.targets.settings import HardwareSettings
from hwnleq.targets.target import Target

Limits = dict[str, int]  # the maximum count of each resource


def resolve_limits(hardware: HardwareSettings, counts: Mapping[Any, float], name: str) -> Limits:
    """`counts`, and `max_utilization` of the other resources. Errors call `counts` by `name`."""
    part = find_part(hardware.part)
    utilization = Fraction(str(hardware.max_utilization))  # exact, so that 0.7 of 90 is 63
    limits = {key: math.floor(utilization * getattr(part, key)) for key in RESOURCES}
    for key, limit in counts.items():
        if key not in limits:
            raise InputError(f"{name}: expected one of {', '.join(limits)}, got {key!r}.")
        capacity = getattr(part, key)
        if not (isinstance(limit, int | float) and 0 <= limit <= capacity):
            raise InputError(
                f"{name}: expected {key} from 0 to {capacity:,} on this part, got {limit!r}."
            )
        limits[key] = int(limit)
    return limits


def compute_limit_fraction(usage: Usage, limits: Mapping[str, float]) -> float:
    """The highest usage/limit ratio of any resource. The design fits if it is at most 1."""
    return max(getattr(usage, key) / max(limit, 0.5) for key, limit in limits.items())


def check_fit(usage: Usage, target: Target, source: str) -> None:
    """Raise CheckError if `usage` exceeds the part. `source` names the tool that counted it."""
    part = target.part
    if compute_utilization(usage, part) <= 1:
        return
    exceeded = [
        f"{getattr(usage, key):,} {name} of {getattr(part, key):,}"
        for key, name in RESOURCES.items()
        if (getattr(usage, key) or 0) > getattr(part, key)
    ]
    raise CheckError(
        f"The design does not fit {part.name}: {source} counts {' and '.join(exceeded)}. "
        f"{_suggest_fixes(usage, target)}"
    )


def compute_utilization(usage: Usage, part: Part) -> float:
    """The highest utilization among the counted resources; 1 is the whole part."""
    return max((getattr(usage, key) or 0) / getattr(part, key) for key in RESOURCES)


def _convert_usage(usage: Usage, source: Part, destination: Part) -> Usage:
    """An upper bound in the carry unit of `destination`: a CARRY8 is at most two CARRY4."""
    factor = math.ceil(source.carry_bits / destination.carry_bits)
    return usage.model_copy(update={"carry": usage.carry and usage.carry * factor})


def _suggest_fixes(usage: Usage, target: Target) -> str:
    settings = []
    if lanes := math.floor(target.lanes / compute_utilization(usage, target.part)):
        settings.append(f"hardware.lanes = {lanes}")
    if larger := [
        part
        for part in PARTS
        if compute_utilization(_convert_usage(usage, target.part, part), part) <= 1
    ]:
        settings.append(f"hardware.part = {min(larger, key=lambda part: part.lut).name}")
    fits = f"It would fit with {' or with '.join(settings)}. Or use" if settings else "Use"
    folding = "" if lanes else ", or one lane with fewer hardware.multipliers"
    return f"{fits} a smaller model or fewer bits{folding}."
