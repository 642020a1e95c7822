"""`model.fit_to_part`: its measurements against closed forms, and its results against limits."""

import pytest
import torch

import hwnleq
from hwnleq.backends.rtl.backend import RtlBackend
from hwnleq.config.loader import load_recipe
from hwnleq.errors import CheckError, InputError
from hwnleq.ir.counts import count_multiplications
from hwnleq.pipeline.part_budget import check_budget, create_budget, resolve_recipe_target
from hwnleq.pipeline.training_stages import QUANTIZE, TRAIN
from hwnleq.targets.resources import Usage
from hwnleq.training import checkpoint
from hwnleq.training.dataset import SymbolDataset
from hwnleq.training.fitting.sensitivity import measure_sensitivity
from hwnleq.training.settings import MODELS, TrainSettings
from hwnleq.training.stages import train_float, train_quantized
from tests.pipeline import tiny
from tests.training.test_custom import create_quantized
from tests.training.test_models import export_and_verify

SHORT_FIT = {"fit_to_part": True, "epochs": 1, "quantized_epochs": 1, "fit_epochs": 3}
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def load_fitted_recipe(model, **hardware):
    return load_recipe("fiber-375km", {"model": SHORT_FIT | model, "hardware": hardware})


def fit_recipe(received, recipe, directory, module=None, device="cpu"):
    arguments = (received, recipe.model, TrainSettings(threads=1, device=device), 0, directory)
    train_float(*arguments, module=module)
    return train_quantized(*arguments, directory, module=module, budget=create_budget(recipe, None))


def measure_model(received, name, **settings):
    torch.manual_seed(0)
    model = checkpoint.build_model(MODELS[name](**settings), received.signal_format)
    train = SymbolDataset.from_received(received, received.split.train, "cpu")
    return measure_sensitivity(model, train), train


def test_the_curvature_of_a_linear_layer_is_the_variance_of_its_input(fiber):
    sensitivity, train = measure_model(fiber, "volterra", third_order_symbols=1)
    # The loss is the mean squared error of 4 outputs.
    expected = 2 * float(train.received[train.index].var()) / 4
    assert sensitivity.layers[0].curvature.mean().item() == pytest.approx(expected, rel=0.1)


def test_a_weight_at_the_limit_of_its_format_keeps_its_curvature(fiber):
    model = checkpoint.build_model(MODELS["volterra"](third_order_symbols=1), fiber.signal_format)
    train = SymbolDataset.from_received(fiber, fiber.split.train, "cpu")
    layer = next(iter(model.dense_layers.values()))
    layer.weight_quantizer.set_frac_bits(12, torch.device("cpu"))
    layer.weight.data.fill_(layer.weight_quantizer.code_range[-1] * 2.0**-12)
    assert measure_sensitivity(model, train).layers[0].curvature.min() > 0
    assert layer.weight_quantizer.is_enabled


def test_the_products_of_the_front_end_are_counted(fiber):
    sensitivity, _ = measure_model(fiber, "cnn", map_size=3, variant="paper")
    counts = {each.quantizer.label: each.counts.products for each in sensitivity.activations}
    # One complex product per channel, for each of 2 lags and for each of 9 triplets.
    assert counts == {"input": 0, "pairs": 4 * 2 * 2, "triplets": 4 * 2 * 9, "conv_output": 0}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NO_GPU)])
def test_a_cnn_fills_the_limits_and_its_front_end_shrinks(fiber, tmp_path, device):
    recipe = load_fitted_recipe({"name": "cnn", "map_size": 5}, part="xc7a100t", lanes=4)
    record = fit_recipe(fiber, recipe, tmp_path, device=device)
    graph = export_and_verify(fiber, tmp_path).graph
    plan = RtlBackend().estimate(graph, resolve_recipe_target(recipe, None))
    used = plan.predicted
    utilization = max(used.dsp / 240, used.lut / 63_400, used.carry / 15_850, used.ff / 126_800)
    assert (plan.ii, plan.lanes) == (1, 4)
    assert 0.6 < utilization <= 0.8
    assert record.rounds[-1].weights_left < record.rounds[-2].weights_left
    assert record.quality["pruned"].errors < 0.8 * fiber.baselines["linear"].errors
    model, _ = checkpoint.load_checkpoint(tmp_path / checkpoint.WEIGHTS_FILE)
    assert model.linear.mask.all()
    assert f"function of {len(model.triplet_indices)} of the 25 triplets" in " ".join(record.notes)


def test_a_brevitas_module_is_pruned_to_fit_without_dsp_slices(fiber, tmp_path):
    limits = {"dsp": 0, "lut": 1200}
    recipe = load_fitted_recipe({"name": "custom", "window_symbols": 3, "fit_limits": limits})
    fit_recipe(fiber, recipe, tmp_path, module := create_quantized())
    graph = export_and_verify(fiber, tmp_path, module).graph
    used = RtlBackend().estimate(graph, resolve_recipe_target(recipe, None)).predicted
    assert used.dsp == 0 and used.lut <= 1200
    assert 0 < sum(each.performed for each in count_multiplications(graph).nodes.values()) < 96


def test_too_many_lanes_fail_with_status_1_and_fewer_prune_the_sample_filter(tmp_path):
    model = SHORT_FIT | {"name": "mlp", "input": "samples", "hidden": [4], "window_symbols": 3}

    def run_with_lanes(lanes):
        settings = {"model": model, "hardware": {"part": "xc7z010", "lanes": lanes}}
        return hwnleq.run(tiny.create_pam4_link(8000), tmp_path, until="train", settings=settings)

    with pytest.raises(CheckError, match=r"not fit 80% of xc7z010 with .*lanes = 256") as info:
        run_with_lanes(256)
    assert info.value.exit_status == 1
    assert not (tmp_path / "steps/quantized").exists()
    run_with_lanes(24)
    trained, fitted = (
        checkpoint.load_checkpoint(tmp_path / "steps" / name / checkpoint.WEIGHTS_FILE)[0]
        for name in ("trained", "quantized")
    )
    assert 0 < fitted.linear_filter.taps.mask.sum() < trained.linear_filter.taps.mask.sum()


def test_only_a_fitted_model_depends_on_the_hardware():
    def select_settings(fit_to_part, **hardware):
        recipe = load_fitted_recipe({"name": "mlp", "fit_to_part": fit_to_part}, **hardware)
        return TRAIN.select_settings(recipe), QUANTIZE.select_settings(recipe)

    trained, quantized = select_settings(True)
    for change in ({"lanes": 2}, {"part": "xcvu9p"}, {"max_utilization": 0.5}):
        assert select_settings(False, **change) == select_settings(False)
        assert select_settings(True, **change)[0] == trained == select_settings(False)[0]
        assert select_settings(True, **change)[1] != quantized
    assert select_settings(True, part="ZU28DR", reuse_factor=2, clock_mhz=200)[1] == quantized


def test_a_yosys_count_above_a_limit_fails():
    recipe = load_fitted_recipe({"name": "mlp"}, part="xc7z020")
    check_budget(recipe, Usage(dsp=176, lut=42_560, carry=10_640))
    with pytest.raises(CheckError, match="Yosys counts 10,641 carry blocks of 10,640"):
        check_budget(recipe, Usage(dsp=176, lut=42_560, carry=10_641))


def test_a_fitted_lane_is_never_folded():
    recipe = load_fitted_recipe({"name": "mlp"}, part="xc7z010")
    assert not resolve_recipe_target(recipe, None).should_fold(4000)
    with pytest.raises(InputError, match="folds the design"):
        resolve_recipe_target(load_fitted_recipe({"name": "mlp"}, multipliers=8), None)
    with pytest.raises(InputError, match="dsp from 0 to 4,272"):
        resolve_recipe_target(
            load_fitted_recipe({"name": "mlp", "fit_limits": {"dsp": 5000}}), None
        )
