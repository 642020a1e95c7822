"""A report with every part, whose figures are made up and easy to add by hand."""

import json
import re
from types import SimpleNamespace

import numpy as np

from hwnleq.backends.hls.plan import HlsLayer, HlsPlan
from hwnleq.backends.hls.prediction import LayerPrediction, Prediction
from hwnleq.backends.rtl.plan import STEPS, LayerPlan, RtlPlan
from hwnleq.ir.equivalence import Check
from hwnleq.reporting.schema import (
    LayerSummary,
    LinkSummary,
    Multiplications,
    NetworkSummary,
    Report,
)
from hwnleq.reporting.summaries import build_constellation_diagram
from hwnleq.signals.constellation import Constellation
from hwnleq.signals.metrics import Quality, ber_to_q_db, compute_ber_interval
from hwnleq.signals.signature import SignalFormat
from hwnleq.signals.split import Split
from hwnleq.targets.resources import ResourceRow, Usage
from hwnleq.targets.target import Target
from hwnleq.toolchain.yosys_result import YosysResult
from hwnleq.training.results import Epoch, PruningRound, Training

QAM16 = Constellation(4, 2)


def counted(errors, bits=200_000):
    ber = errors / bits
    return Quality(
        ber,
        errors,
        bits,
        ber_to_q_db(ber),
        17.0,
        *compute_ber_interval(errors, bits),
        3.98,
        bits // 8,
    )


def link_symbols(constellation=QAM16, symbols=20_000):
    """What `picture` reads of a receiver's output: compressed symbols in noise."""
    random = np.random.default_rng(0)
    if constellation:
        sent = constellation.grid_points[random.integers(constellation.size, size=symbols)]
    else:
        sent = random.normal(0, 0.25, (symbols, 2))
    noise = random.normal(0, 0.06 if constellation else 0.004, sent.shape)
    received = SimpleNamespace(
        constellation=constellation,
        signal_format=SignalFormat(1, sent.shape[1], constellation),
        rails=sent.shape[1],
        target=sent,
        symbols=1.08 * sent * (1 - 0.16 * (sent**2).sum(axis=1, keepdims=True)) + noise,
        split=Split(*[np.arange(symbols)] * 3),
    )
    return received, np.round((sent + noise) * 64) / 64


def parts():
    """The fields of a report, by the step that adds them."""
    received, soft = link_symbols()
    stages = ["float"] * 6 + ["pruning"] * 5 + ["fine-tuning"] * 2 + ["quantized"] * 2
    epochs = [
        Epoch(
            stage=s,
            train_loss=0.01 + 0.1 / n,
            validation_loss=0.02 + 0.1 / n,
            validation_ber=2e-3 / n**0.5,
        )
        for n, s in enumerate(stages, 1)
    ]
    rounds = [
        PruningRound(
            weights_left=0.6**n,
            weights_left_by_layer={},
            validation_ber=6e-4 + 1e-5 * n * n,
            validation_loss=0.02,
        )
        for n in range(6)
    ]
    training = Training(
        model="cnn",
        quality={"float": counted(120), "pruned": counted(124)},
        epochs=epochs,
        rounds=rounds,
        unpruned_multiplications=12_000,
        paper_multiplications=10_000,
        restructuring="",
        parameters=10_000,
        bits={},
        notes=[],
    )
    layers = [
        LayerSummary(name="symbols", operation="Input", elements=4, format="fixed<8,2>"),
        LayerSummary(
            name="triplets",
            operation="Product",
            elements=600,
            format="fixed<16,4>",
            front_end=True,
            dense=600,
            nonzero=600,
        ),
        LayerSummary(
            name="dense",
            operation="Matrix",
            elements=32,
            format="fixed<20,6>",
            weight_bits=6,
            dense=20_000,
            nonzero=8_000,
            powers_of_two=3_000,
        ),
    ]
    plans = [
        LayerPlan(
            name="symbols",
            operation="Input",
            style="wiring",
            multiplications=0,
            steps={},
            predicted=Usage(),
        ),
        LayerPlan(
            name="triplets",
            operation="Product",
            style="parallel",
            multiplications=600,
            steps={"repeated": -500, "packed": -50},
            predicted=Usage(dsp=50),
        ),
        LayerPlan(
            name="dense",
            operation="Matrix",
            style="folded",
            multiplications=20_000,
            steps={"zero": -12_000, "folded": -7_800},
            predicted=Usage(dsp=200),
        ),
    ]
    row = ResourceRow(
        design="rtl",
        tool="yosys",
        stage="synthesis",
        part="xczu28dr",
        dsp=247,
        lut=21_300,
        ff=30_040,
        bram_18k=12,
        latency_cycles=96,
        ii=40,
    )
    measured = {
        "triplets": Usage(dsp=50, lut=6_000, ff=10_000),
        "dense": Usage(dsp=197, lut=15_000, ff=20_000, bram_18k=12),
        "stream": Usage(lut=300, ff=40),
    }
    hls_layer = HlsLayer(
        name="dense",
        operation="Matrix",
        symbol="dense",
        generator="hls4ml",
        elements=32,
        format="fixed<20,6>",
        multipliers=250,
        reuse_factor=80,
        strategy="Resource",
    )
    prediction = LayerPrediction(name="dense", multiplications=20_000, steps={"shared": -19_750})
    dense = Multiplications(paper=10_000, nonzero=4_000, front_end=300, total=4_300)
    symbols = {"train": 49_000, "validation": 8_000, "test": 25_000}
    return {
        "link": LinkSummary(
            modulation="16-QAM",
            bits_per_symbol=4,
            channels=2,
            symbol_rate=10e9,
            symbols=symbols,
            receiver_multiplications=168,
        ),
        "quality": {"linear": counted(400), "fixed": counted(130), "dd-lms": counted(430)},
        "validation": {"linear": counted(400)},
        "pictures": {
            "linear": build_constellation_diagram(received),
            "fixed": build_constellation_diagram(received, soft),
        },
        "training": training,
        "network": NetworkSummary(
            channels=2, delay_symbols=10, layers=layers, multiplications=dense
        ),
        "checks": {name: Check("pass", 2000) for name in ("qonnx", "csim", "rtl")},
        "target": Target(),
        "hls": HlsPlan(
            backend="vitis",
            hls4ml_version="1.3.1",
            part="xczu28dr",
            clock_mhz=312.5,
            lanes=1,
            style="dataflow",
            interval=80,
            layers=[hls_layer],
        ),
        "hls_prediction": Prediction.from_layers([prediction], "xczu28dr", 3.2),
        "rtl": RtlPlan(lanes=1, ii=40, latency_cycles=96, layers=plans, predicted=Usage(dsp=250)),
        "mapping": YosysResult(row=row, layers=measured, mode="synth_xilinx -family xcup"),
        "resources": [row],
    }


PARTS = parts()


def report(without=(), **changes):
    fields = {"model": "cnn", "source": "lab.mat", **PARTS, **changes}
    return Report(**{name: value for name, value in fields.items() if name not in without})


def renamed(name):
    """The whole report, with `name` wherever a user's text can stand."""
    text = report(notes=["lab.mat"], failure="lab.mat").to_json()
    return Report.model_validate_json(
        re.sub(
            r'(?<=: )"(cnn|lab\.mat|dense)"|"dense"(?=: \{)|"lab\.mat"',
            lambda _: json.dumps(name),
            text,
        )
    )


def waveform():
    received, soft = link_symbols(None)
    linear, better = (Quality(snr_db=snr, symbols=7000) for snr in (20, 31))
    epochs = [each.model_copy(update={"validation_ber": None}) for each in PARTS["training"].epochs]
    trained = {"quality": {"float": better, "pruned": better}, "epochs": epochs, "rounds": []}
    return report(
        link=PARTS["link"].model_copy(update={"modulation": None, "bits_per_symbol": None}),
        quality={"linear": linear, "fixed": better},
        validation={"linear": linear},
        training=PARTS["training"].model_copy(update=trained),
        pictures={
            "linear": build_constellation_diagram(received),
            "fixed": build_constellation_diagram(received, soft),
        },
    )


def many_lanes():
    """A hundred layers that take every step, and do not fit."""
    steps = dict.fromkeys(STEPS, -1) | {"wide": 1, "lanes": 62}
    del steps["folded"]
    names = [f"filter_bank_{number}_taps" for number in range(100)]
    shape = {
        "operation": "Matrix",
        "style": "parallel",
        "multiplications": 64 - sum(steps.values()),
    }
    plans = [LayerPlan(name=name, steps=steps, predicted=Usage(dsp=64), **shape) for name in names]
    layers = [PARTS["network"].layers[-1].model_copy(update={"name": name}) for name in names]
    return report(
        ("mapping", "resources", "hls", "hls_prediction"),
        network=PARTS["network"].model_copy(update={"layers": layers}),
        rtl=RtlPlan(lanes=32, ii=1, latency_cycles=61, layers=plans, predicted=Usage(dsp=6400)),
        target=Target(lanes=32),
    )


HOSTILE = "<script>1</script>\"'><img/onerror=1>{{1}}$\\x$[bold]" + "x" * 80 + "\x1b[2J"
HARDWARE = ("target", "hls", "hls_prediction", "rtl", "mapping", "resources", "checks")
KINDS = {
    "whole": report(),
    "nothing": Report(model="cnn", failure="The receiver did not lock."),
    "until receive": report(
        (*HARDWARE, "training", "network"),
        quality={"linear": counted(400)},
        pictures={"linear": PARTS["pictures"]["linear"]},
    ),
    "until export": report(HARDWARE),
    "until hls": report(("rtl", "mapping", "checks"), resources=[PARTS["hls_prediction"].row]),
    "bare model": report(("link", "quality", "validation", "pictures", "training")),
    "no errors": report(("training",), quality={"linear": counted(0), "fixed": counted(0)}),
    "32 lanes": many_lanes(),
    "waveform": waveform(),
    "hostile names": renamed(HOSTILE),
}
