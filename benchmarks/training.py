"""Training the pruned CNN to one fixed-point Q: hwnleq against a plain Brevitas loop.

    python benchmarks/training.py

Both get the same symbols and one thread, and add epochs until they gain GOAL_DB on the test
symbols. The time for that gain is interpolated between the last two runs, each of which starts
anew. The plain loop has 8-bit Brevitas layers from its first step, the 230 channels that pruning
leaves, AdamW under a one-cycle schedule, and the triplets of the whole capture in memory. hwnleq
also prunes, validates and probes for a learned pattern.
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from brevitas import nn as qnn
from brevitas import quant

from hwnleq.dsp.receive import receive
from hwnleq.link.settings import LinkSettings
from hwnleq.link.simulate import simulate
from hwnleq.signals.metrics import measure_quality
from hwnleq.signals.signature import SignalFormat
from hwnleq.training import checkpoint
from hwnleq.training.dataset import SymbolDataset
from hwnleq.training.settings import MODELS, TrainSettings
from hwnleq.training.stages import train_float, train_quantized

GOAL_DB = 0.8
EPOCHS = (4, 6, 8, 10, 12, 16, 24)
BATCH_SYMBOLS = 512


def train_hwnleq(received, epochs, test):
    settings = MODELS["cnn"](variant="paper", epochs=epochs, tune_epochs=-(-epochs // 8))
    with TemporaryDirectory() as name:
        arguments = (received, settings, TrainSettings(threads=1), 0, Path(name))
        train_float(*arguments)
        train_quantized(*arguments, Path(name))
        model, _ = checkpoint.load_checkpoint(Path(name) / checkpoint.WEIGHTS_FILE)
    return lambda: [
        model.decide_symbols(scores) for _, scores in test.map_blocks(model, model.equalize_symbols)
    ]


def train_baseline(received, epochs, test):
    torch.manual_seed(0)
    cnn = checkpoint.build_model(MODELS["cnn"](variant="paper"), SignalFormat.from_levels(2, 2, 8))
    train = SymbolDataset.from_received(received, received.split.train, "cpu")
    features = torch.cat([block for _, block in train.map_blocks(cnn, cnn.features)])
    weights = {"weight_quant": quant.Int8WeightPerTensorFixedPoint}
    net = torch.nn.Sequential(
        qnn.QuantIdentity(act_quant=quant.Int8ActPerTensorFixedPoint),
        qnn.QuantLinear(242, 230, bias=False, **weights),
        torch.nn.BatchNorm1d(230),
        qnn.QuantReLU(act_quant=quant.Uint8ActPerTensorFixedPoint),
        qnn.QuantLinear(230, 64, **weights),
    )
    optimizer = torch.optim.AdamW(net.parameters(), weight_decay=0.03)
    steps = -(-len(train) // BATCH_SYMBOLS) * epochs
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
    for _ in range(epochs):
        for rows in torch.randperm(len(train)).split(BATCH_SYMBOLS):
            scores = net(features[rows].flatten(0, 1))
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(scores, train.labels[rows].flatten()).backward()
            optimizer.step()
            schedule.step()
    net.eval()
    return lambda: [
        net(block.flatten(0, 1)).argmax(1).view(-1, 2)
        for _, block in test.map_blocks(cnn, cnn.features)
    ]


def main():
    torch.set_num_threads(1)
    received = receive(simulate("fiber-375km", LinkSettings(power_dbm=3, linewidth_hz=0), seed=7))
    test = SymbolDataset.from_received(received, received.split.test, "cpu")
    print("| Trainer | Epochs | Gain, dB | CPU s |\n| --- | ---: | ---: | ---: |")
    seconds = []
    train_hwnleq(received, 0, test)  # loads the libraries that both use
    for name, trainer in (("hwnleq", train_hwnleq), ("plain Brevitas", train_baseline)):
        runs = []
        for epochs in EPOCHS:
            start = time.process_time()
            decide = trainer(received, epochs, test)
            spent = time.process_time() - start
            with torch.no_grad():
                decisions = np.concatenate(decide())
            quality = measure_quality(
                received.constellation, test.target.numpy(), decisions=decisions
            )
            gain_db = quality.q_db - received.baselines["linear"].q_db
            print(f"| {name} | {epochs} | {gain_db:.3f} | {spent:.1f} |", flush=True)
            runs.append((gain_db, spent))
            if gain_db >= GOAL_DB:
                seconds.append(np.interp(GOAL_DB, *zip(*runs[-2:], strict=True)))
                break
    if len(seconds) == 2:
        fast, slow = seconds
        print(f"\n{fast:.1f} s against {slow:.1f} s: hwnleq is {slow / fast:.1f} times as fast.")


if __name__ == "__main__":
    main()
