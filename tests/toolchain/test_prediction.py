"""The DSP rule against real builds, closed forms, and projects that hls4ml wrote."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hwnleq.api.comparison import compare
from hwnleq.backends.hls.dsp_binding import bind_constant_products, count_dsp_slices
from hwnleq.backends.hls.firmware_parser import ApType
from hwnleq.backends.hls.memory_model import count_block_rams
from hwnleq.backends.hls.predict_project import predict_project
from hwnleq.digits import count_signed_digits

DSP48E2 = (27, 18)
BUILDS = [("jet_mlp_16bit", 0), ("jet_mlp_6bit_pruned", 0), ("jet_mlp_6bit_pruned", 1)]


def rebuild_project(source, which, directory):
    """The firmware of a real build, from its description, with its weights and reports."""
    design = json.loads((source / "design.json").read_text())
    build, softmax = design["builds"][which], design["softmax"]
    shutil.copytree(source / "weights", directory / "firmware/weights")
    for report in build["reports"]:
        shutil.copyfile(source / report["file"], directory / report["file"])
    types, configs, calls = [], [], []
    for layer in design["layers"]:
        index = layer["weights"].removeprefix("weights/w").removesuffix(".txt")
        zeros = layer["n_in"] * layer["n_out"] - layer["nonzero_weights_in_file"]
        types.append(f"typedef {layer['input_precision']} in{index}_t;")
        configs.append(
            f"struct config{index} : nnet::dense_config {{\n n_in = {layer['n_in']};"
            f" n_out = {layer['n_out']}; reuse_factor = {build['reuse_factor']};"
            f" n_zeros = {zeros}; typedef {layer['weight_precision']} weight_t;\n}};"
        )
        calls.append(
            f"nnet::dense<in{index}_t, out_t, config{index}>(x, y, w{index}, b); // {layer['name']}"
        )
    configs.append(
        f"struct softmax_config99 {{\n n_in = {softmax['n']};"
        f" implementation = {softmax['implementation']};"
        f" typedef {softmax['exp_table_precision']} exp_table_t;"
        f" typedef {softmax['inv_table_precision']} inv_table_t;\n}};"
    )
    calls.append("nnet::softmax<a, b, softmax_config99>(x, y); // softmax")
    for name, lines in {"defines.h": types, "parameters.h": configs, "top.cpp": calls}.items():
        (directory / "firmware" / name).write_text("\n".join(lines))
    (directory / "project.tcl").write_text(
        f'set part "{build["part"]}"\nset clock_period {build["clock_ns"]}\n'
    )
    return build


@pytest.mark.parametrize(("name", "which"), BUILDS)
def test_prediction_is_near_each_real_build(outside, tmp_path, name, which):
    build = rebuild_project(outside / "projects" / name, which, tmp_path)
    prediction = compare(tmp_path).subjects[0].prediction
    print(name, {layer.name: (layer.predicted, layer.reported) for layer in prediction.layers})
    assert abs(prediction.row.dsp - build["hls_dsp"]) <= max(5, 0.05 * build["hls_dsp"])
    assert {layer.name: layer.reported for layer in prediction.layers} == build["hls_dsp_by_layer"]
    for layer in prediction.layers:
        assert abs(layer.predicted - layer.reported) <= 0.01 * layer.reported


@pytest.mark.parametrize(("name", "which"), BUILDS)
def test_block_ram_interval_and_latency_are_near_each_real_build(outside, tmp_path, name, which):
    rebuild_project(outside / "projects" / name, which, tmp_path)
    reported, *_, predicted = compare(tmp_path).rows
    print(name, [(row.bram_18k, row.ii, row.latency_cycles) for row in (predicted, reported)])
    assert predicted.bram_18k == reported.bram_18k
    assert predicted.ii == pytest.approx(reported.ii, rel=0.15)
    assert predicted.latency_cycles == pytest.approx(reported.latency_cycles, rel=0.25)


def test_interval_comes_from_the_report(outside, tmp_path):
    rebuild_project(outside / "projects/jet_mlp_6bit_pruned", 1, tmp_path)
    assert "(II) is 15 cycles" in " ".join(compare(tmp_path).collect_notes())


@given(st.integers(-(2**40), 2**40))
def test_signed_digits_equal_those_of_long_division(weight):
    rest, digits = weight, 0
    while rest:
        if rest % 2:
            rest, digits = rest - (2 - rest % 4), digits + 1
        rest //= 2
    assert count_signed_digits(np.array([weight]))[0] == digits


@pytest.mark.parametrize(
    ("bits", "count"),
    [((6, 6), 0), ((16, 4), 0), ((16, 5), 1), ((18, 27), 1), ((19, 24), 2), ((32, 32), 4)],
)
def test_slices_of_one_multiplier(bits, count):
    assert count_dsp_slices(*bits, DSP48E2) == count


def test_each_step_of_the_rule():
    weights = np.array([[0, 4, -7, 11, 11, -11, 45, 45], [0, 0, 0, 0, 0, 0, 0, 45]])
    steps = bind_constant_products(weights, 16, DSP48E2).steps
    assert steps == {
        "zero": -8,
        "shift": -2,
        "repeated": -2,
        "shared": 0,
        "narrow": -1,
        "fused": 0,
        "wide": 0,
    }


@given(arrays(np.int64, (5, 7), elements=st.integers(-200, 200)), st.integers(1, 40))
def test_steps_add_up_to_a_direct_count(weights, limit):
    wide = sum(
        len({w for w in row if count_signed_digits(w) > 2 and w not in (11, 13)}) for row in weights
    )
    figures = bind_constant_products(weights, 16, DSP48E2, limit=limit, uses=6, copies=2)
    assert figures.predicted == 2 * min(wide, limit)


@pytest.mark.parametrize(
    ("modes", "codes"),
    [("", [0, -1, -6]), (",AP_RND_CONV,AP_SAT", [0, 0, 7]), (",AP_RND", [1, 0, -6])],
)
def test_weights_are_quantized_as_the_compiler_would(modes, codes):
    assert (
        ApType(4, 2, True, modes).quantize_values(np.array([0.125, -0.01, 2.5])).tolist() == codes
    )


def write_hls4ml_project(directory, layers, shape, io_type="io_parallel", backend="Vitis", **model):
    import hls4ml

    config = {
        "OutputDir": str(directory),
        "ProjectName": "net",
        "Backend": backend,
        "Part": "xcvu9p-flga2104-2L-e",
        "ClockPeriod": 4,
        "IOType": io_type,
        "HLSConfig": {"Model": {"Precision": "ap_fixed<16,6>", "ReuseFactor": 1} | model},
    }
    source = {"class_name": "Input", "name": "x", "input_shape": shape}
    hls4ml.model.ModelGraph.from_layer_list(config, [source, *layers]).write()
    return predict_project(directory)


def make_dense_with_one_live_input():
    weights = np.zeros((4, 2))
    weights[1] = 45 / 1024
    data = {"weight_data": weights, "bias_data": np.zeros(2)}
    return {"class_name": "Dense", "name": "fc", "n_in": 4, "n_out": 2, **data}


@pytest.mark.parametrize(
    ("strategy", "reuse", "dsp"), [("Latency", 1, 1), ("Resource", 1, 1), ("Resource", 2, 4)]
)
def test_zero_weights_use_multipliers_only_above_reuse_1(tmp_path, strategy, reuse, dsp):
    layers = [
        make_dense_with_one_live_input(),
        {"class_name": "Activation", "name": "a", "activation": "relu"},
    ]
    prediction = write_hls4ml_project(tmp_path, layers, [4], Strategy=strategy, ReuseFactor=reuse)
    assert [(layer.name, layer.multiplications) for layer in prediction.layers] == [("fc", 8)]
    assert (prediction.row.dsp, prediction.row.stage, prediction.row.clock_ns) == (
        dsp,
        "prediction",
        4,
    )


def test_streamed_convolution_has_one_copy_of_its_kernel(tmp_path):
    sizes = {"in_width": 10, "out_width": 8, "filt_width": 3, "n_chan": 1, "n_filt": 2}
    convolution = {
        "class_name": "Conv1D",
        "name": "conv",
        "data_format": "channels_last",
        "weight_data": np.array([45, 85] * 3).reshape(3, 1, 2) / 1024,
        "bias_data": np.zeros(2),
        **sizes,
        "stride_width": 1,
        "pad_left": 0,
        "pad_right": 0,
    }
    (layer,) = write_hls4ml_project(tmp_path, [convolution], [10, 1], "io_stream").layers
    assert (layer.multiplications, layer.predicted) == (48, 6)


@pytest.mark.parametrize(
    ("backend", "precision", "dsp"),
    [("Vitis", "ap_fixed<8,8>", 4), ("Vivado", "ap_fixed<8,8>", 0), ("Vitis", "ap_fixed<8,2>", 0)],
)
def test_only_vitis_binds_an_untruncated_narrow_multiply_add(tmp_path, backend, precision, dsp):
    layers = [make_dense_with_one_live_input()]
    settings = {"Strategy": "Resource", "ReuseFactor": 2, "Precision": precision}
    row = write_hls4ml_project(tmp_path, layers, [4], backend=backend, **settings).row
    assert (row.dsp, row.ii) == (dsp, 2)


@pytest.mark.parametrize("io_type", ["io_parallel", "io_stream"])
def test_layers_without_multipliers_keep_the_total(tmp_path, io_type):
    sizes = {"in_height": 1, "out_height": 1, "in_width": 2, "out_width": 8, "n_chan": 1}
    upsampling = {"class_name": "Resize", "name": "up", "algorithm": "nearest", **sizes}
    cropping = {"class_name": "Cropping1D", "name": "crop", "crop_left": 2, "crop_right": 2}
    cropping |= {"in_width": 8, "out_width": 4, "n_chan": 1, "data_format": "channels_last"}
    flatten = {"class_name": "Reshape", "name": "flat", "target_shape": [None, 4]}
    layers = [
        upsampling | {"align_corners": False},
        cropping,
        flatten,
        make_dense_with_one_live_input(),
    ]
    row = write_hls4ml_project(tmp_path, layers, [2, 1], io_type).row
    assert (row.dsp, row.bram_18k, row.ii) == (1, 0, 4 if io_type == "io_stream" else 1)


@pytest.mark.parametrize(
    ("shape", "count"),
    [((32, 32), 0), ((512, 36), 1), ((1024, 18, 5), 3), ((600, 90), 5), ((16384, 2), 2)],
)
def test_block_rams_of_one_memory(shape, count):
    assert count_block_rams(*shape) == count


def test_a_layer_that_the_rule_does_not_cover_leaves_no_total(tmp_path):
    write_hls4ml_project(tmp_path, [make_dense_with_one_live_input()], [4])
    with (tmp_path / "firmware/net.cpp").open("a") as source:
        source.write("nnet::lstm_stack<a_t, b_t, config7>(a, b); // memory\n")
    prediction = predict_project(tmp_path)
    assert prediction.row.dsp is None
    assert "memory" in prediction.notes[0]
