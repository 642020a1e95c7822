"""Take a Brevitas module of your own through training, pruning, hardware and the report.

python examples/own_module.py
"""

import torch
from brevitas import nn as qnn
from brevitas.quant import (
    Int8BiasPerTensorFixedPointInternalScaling,
    Int8WeightPerTensorFixedPoint,
    Uint8ActPerTensorFixedPoint,
)

import hwnleq

WINDOW_SYMBOLS = 7
RAILS = 4  # I and Q of two channels

torch.manual_seed(0)  # the same starting weights let a second call resume the run
# Power-of-two scales keep the output on a binary grid, so it can be added to the symbol exactly.
layer = {
    "weight_quant": Int8WeightPerTensorFixedPoint,
    "weight_bit_width": 6,
    "bias_quant": Int8BiasPerTensorFixedPointInternalScaling,
}
module = torch.nn.Sequential(
    qnn.QuantLinear(WINDOW_SYMBOLS * RAILS, 48, **layer),
    qnn.QuantReLU(act_quant=Uint8ActPerTensorFixedPoint, bit_width=6),
    qnn.QuantLinear(48, RAILS, **layer),
)

settings = {
    "window_symbols": WINDOW_SYMBOLS,
    "sharpness": 6,  # train on decision margins
    "learning_rate": 1e-2,
    "prune_rounds": 2,
    "prune_ratio": 0.3,
}
result = hwnleq.run("thz-reference", "runs/own-module", model=module, settings={"model": settings})
for name in ("linear", "float", "pruned", "fixed"):
    print(f"{name:8}BER {result.report.quality[name].ber:.2e}")
print(result.folder / "report.html")
