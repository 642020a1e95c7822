"""The two models that have a different stage sequence."""

import pytest
from brevitas import nn as quantized
from brevitas.quant import Int8ActPerTensorFixedPoint, Int8WeightPerTensorFixedPoint
from torch import nn

import hwnleq
from tests.pipeline.tiny import run_command


def test_a_float_baseline_ends_after_training(exported, capture):
    settings = {"model.units": 2, "model.window_symbols": 3, "model.epochs": 1}
    actual = hwnleq.run(capture, exported, model="bi-gru", settings=settings).report
    assert actual.quality["float"].bits and actual.quality["fixed"] is None
    assert actual.multiplications.paper > 0
    assert not (exported / "model.onnx").exists()
    with pytest.raises(hwnleq.InputError, match="float baseline"):
        hwnleq.hls(exported)


def test_a_module_of_the_user_is_checked_and_its_run_reopens_without_it(
    tmp_path, capture, executed_stages
):
    def module():
        weights = {"bias": False, "weight_quant": Int8WeightPerTensorFixedPoint}
        return nn.Sequential(
            quantized.QuantLinear(6, 3, **weights),
            quantized.QuantIdentity(act_quant=Int8ActPerTensorFixedPoint),
            quantized.QuantLinear(3, 2, **weights),
        )

    settings = {"model.window_symbols": 3, "model.epochs": 2, "model.quantized_epochs": 1}
    mine = module()
    for _ in range(2):
        actual = hwnleq.run(capture, tmp_path, model=mine, until="export", settings=settings).report
    assert executed_stages.count("train") == 1
    assert actual.checks["brevitas"].status == actual.checks["qonnx"].status == "pass"
    assert actual.quality["fixed"].ber < 0.02
    run_command("run", tmp_path, "--out", tmp_path, "--until", "export")
    hwnleq.run(capture, tmp_path, model=module(), until="train", settings=settings)
    assert executed_stages.count("train") == 2
