"""A link and a network small enough to take through every step in a test."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from hwnleq.backends.hls.linking import CONFIG_NAME, read_portable_config

HWNLEQ = Path(sys.executable).with_name("hwnleq")
SETTINGS = {
    "model.name": "mlp",
    "model.window_symbols": 3,
    "model.cross_symbols": 1,
    "model.hidden": [3],
    "model.epochs": 2,
    "model.quantized_epochs": 1,
}
OPTIONS = [word for key, value in SETTINGS.items() for word in ("--set", f"{key}={value}")]


def create_link(symbols=8000, seed=0):
    """(rx, tx) of 16-QAM through a compressing amplifier."""
    random = np.random.default_rng(seed)
    tx = random.choice([-3.0, -1, 1, 3], (symbols, 2)) @ [[1], [1j]]
    noise = random.normal(0, 0.25, (symbols, 2)) @ [[1], [1j]]
    return 0.02 * (tx * (1 - 0.004 * abs(tx) ** 2) + noise), tx


def create_pam4_link(symbol_count=12000, seed=0):
    """Unsigned 8-bit codes at two samples per symbol, with compression and a low-pass channel."""
    random = np.random.default_rng(seed)
    tx = random.choice([-3.0, -1, 1, 3], symbol_count)
    wave = np.convolve(np.repeat(tx, 2), [0.1, 0.25, 0.35, 0.2, 0.1], "same")
    wave = wave + 0.08 * wave**2 + random.normal(0, 0.1, len(wave))
    return np.rint(120 + 25 * wave).astype(np.uint8), tx


def create_skewed_link():
    """16-QAM in volts at one sample per symbol, whose Q rail is three symbols late."""
    rx, tx = create_link()
    rx = rx.real + 1j * np.roll(rx.imag, 3, axis=0)
    return rx + 0.2 * np.roll(rx, 1, axis=0) + 0.01, tx


def start_command(*arguments, env=None, **options):
    return subprocess.Popen(
        [HWNLEQ, *map(str, arguments)],
        env=os.environ | {"PYTHONUNBUFFERED": "1"} | (env or {}),
        text=True,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
    )


def run_command(*arguments, status=0, **options):
    """Run the installed command. Returns its output or, if it is to fail, its one message."""
    child = start_command(*arguments, **options)
    output, errors = child.communicate()
    assert child.returncode == status, errors
    assert "Traceback" not in errors and "Internal error" not in errors
    if status == 0:
        return output
    (message,) = (line for line in errors.splitlines() if line.startswith("hwnleq: "))
    assert errors.rstrip().endswith(message)
    return message


def read_report(directory):
    return json.loads((directory / "report.json").read_text())


def read_files(directory, *patterns):
    """Every file's bytes by name, except build products, logs and the run's own location."""
    paths = (path for pattern in patterns or ["**/*"] for path in directory.glob(pattern))
    return {
        str(name): read_portable_config(path) if path.name == CONFIG_NAME else path.read_bytes()
        for path in paths
        if path.is_file()
        and not {"build", "logs"} & set((name := path.relative_to(directory)).parts)
    }


def wait_for_exit(processes, timeout_s=30):
    """A process whose parent has gone may stay a zombie, where nothing adopts it."""

    def is_running(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + timeout_s
    while any(map(is_running, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not any(map(is_running, processes))
