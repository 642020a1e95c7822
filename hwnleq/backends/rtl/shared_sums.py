"""A shared adder graph for the products of one input with several constants."""

from collections import Counter, defaultdict
from itertools import combinations

from hwnleq.backends.rtl.adder_tree import Term, sum_terms
from hwnleq.backends.rtl.module import Module
from hwnleq.backends.rtl.multipliers import OperandPair
from hwnleq.backends.rtl.signal import Signal

TermPair = tuple[Term, Term]  # the one with the lower shift first
ADDER_BIT_COST = 1.5  # of a separate adder, relative to a bit in a compressor tree


def share_partial_sums(
    module: Module, products: dict[OperandPair, list[Term]], uses: Counter[OperandPair]
) -> None:
    """In `products`, replace a recurring sum such as x + 4x by one adder where that saves LUTs."""
    by_input: dict[Signal, list[OperandPair]] = defaultdict(list)
    for pair in products:
        by_input[pair[0]].append(pair)
    for pairs in by_input.values():
        patterns = {pair: _find_patterns(products[pair]) for pair in pairs}
        while True:
            counts: Counter[TermPair] = Counter()
            for pair in pairs:
                counts.update(dict.fromkeys(patterns[pair], uses[pair]))
            gains = {pattern: _estimate_gain(pattern, count) for pattern, count in counts.items()}
            best = max(gains, key=gains.__getitem__, default=None)
            if best is None or gains[best] <= 0:
                break
            shared = sum_terms(module, best)
            for pair in pairs:
                while found := patterns[pair].get(best):
                    others = [term for term in products[pair] if term not in found]
                    products[pair] = [*others, Term(shared, found[0].shift, found[1].sign)]
                    patterns[pair] = _find_patterns(products[pair])


def _find_patterns(terms: list[Term]) -> dict[TermPair, TermPair]:
    """Each pair of terms, keyed by its form without the common shift and sign."""
    return {
        (Term(a.signal, 0, a.sign * b.sign), Term(b.signal, b.shift - a.shift)): (a, b)
        for a, b in combinations(sorted(terms, key=lambda term: term.shift), 2)
    }


def _estimate_gain(pattern: TermPair, use_count: int) -> float:
    """The bits that leave the compressor trees, less the cost of the adder."""
    lower, upper = pattern
    sum_bits = max(lower.signal.bits, upper.shift + upper.signal.bits) + 1
    chain_bits = sum_bits if lower.sign < 0 else sum_bits - upper.shift
    saved_bits = lower.signal.bits + upper.signal.bits - sum_bits
    return use_count * saved_bits - ADDER_BIT_COST * chain_bits
