"""Allocation of products to DSP slices or LUTs."""

import math
from bisect import bisect_left
from collections import Counter
from functools import cache

from hwnleq.backends.rtl.core import Core
from hwnleq.backends.rtl.parallel import build_parallel_core
from hwnleq.backends.rtl.wiring import Wiring
from hwnleq.targets.target import Target

MAX_THRESHOLD_COUNT = 64
FABRIC_RESOURCES = ("lut", "carry", "ff")


def build_balanced_core(wiring: Wiring, target: Target) -> Core:
    """The parallel core with the lowest peak resource utilization.

    A product gets a DSP slice if that saves at least `min_saving` LUTs. As this threshold rises,
    DSP utilization falls and fabric utilization rises; the optimum is at the crossing.
    """
    part = target.part

    @cache
    def build_core(min_saving: float) -> tuple[Core, set[float]]:
        return build_parallel_core(wiring, part, target.lanes, min_saving)

    def get_utilizations(min_saving: float) -> tuple[float, float]:
        used: Counter[str] = sum(build_core(min_saving)[0].definition.cost.values(), Counter())
        fabric = max(used[key] / target.get_limit(key) for key in FABRIC_RESOURCES)
        return used["dsp"] / target.get_limit("dsp"), fabric

    def is_fabric_limited(min_saving: float) -> bool:
        dsp, fabric = get_utilizations(min_saving)
        return fabric >= dsp

    savings = sorted(build_core(0)[1])
    thresholds = [0, *savings[1 :: len(savings) // MAX_THRESHOLD_COUNT + 1], math.inf]
    if is_fabric_limited(0):
        return build_core(0)[0]
    crossing = bisect_left(thresholds, True, lo=1, hi=len(thresholds) - 1, key=is_fabric_limited)
    candidates = thresholds[crossing - 1 : crossing + 1]
    return build_core(min(candidates, key=lambda saving: max(get_utilizations(saving))))[0]
