"""The GMI of fixed-point LLRs: against floating point, and on a fresh record.

usage: llr.py OUT SOURCE [KEY=VALUE ...], for a link preset with uniform square QAM or PAM

It trains with `model.llr_bits = 6` and applies the run to a record with another seed. The GMI of
that record is computed here from the LLRs that `apply` returns and from Gray labels, without
hwnleq's metrics. Its interval is two standard errors.
"""

import json
import sys
import tomllib
from pathlib import Path

import numpy as np

import hwnleq

EDGE_SYMBOLS = 512  # the filters have no context at the ends of a record


def compute_gray_bits(rail):
    levels, indices = np.unique(rail.round(4), return_inverse=True)
    shifts = np.arange(int(np.log2(len(levels))))[::-1]
    return (indices ^ indices >> 1)[..., None] >> shifts & 1


def main(output_directory, source, *assignments):
    settings = {"model.llr_bits": 6}
    for key, _, value in (each.partition("=") for each in assignments):
        settings[key] = tomllib.loads(f"value={value}")["value"]
    hwnleq.run(source, out=output_directory, settings=settings, until="export")
    quality = json.loads(Path(output_directory, "report.json").read_text())["quality"]
    for name in ("linear", "float", "pruned", "fixed"):
        print(f"{name:8}GMI {quality[name]['gmi_bits']:.4f}, BER {quality[name]['ber']:.3e}")
    link = {key: value for key, value in settings.items() if key.startswith("link.")}
    capture = hwnleq.simulate(source, settings=link | {"seed": 101})
    llrs = hwnleq.apply(output_directory, capture).llr
    rails = (capture.tx.real, capture.tx.imag)[: 1 + np.iscomplexobj(capture.tx)]
    signs = 2 * np.dstack([compute_gray_bits(rail) for rail in rails]) - 1
    rates = (1 - np.log2(1 + np.exp(signs * llrs))).sum(axis=2)[EDGE_SYMBOLS:-EDGE_SYMBOLS]
    interval = 2 * rates.std() / np.sqrt(rates.size)
    print(f"fresh   GMI {rates.mean():.4f} +- {interval:.4f}; largest LLR {llrs.max()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
