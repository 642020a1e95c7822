import csv
import json
import signal
import subprocess
import time
from dataclasses import replace

import numpy as np
import psutil
import pytest

import hwnleq
from hwnleq.studies.sweep import _warn_of_unequal_intervals
from tests.cluster import two_workers
from tests.pipeline import tiny
from tests.pipeline.tiny import read_files, run_command


@pytest.fixture
def cluster(tmp_path):
    with two_workers(tmp_path) as started:
        yield started


def find_busy_worker(workers, directory):
    for worker in workers:
        if any(str(directory) in file.path for file in psutil.Process(worker.pid).open_files()):
            return worker
    return None


def test_a_sweep_on_a_scheduler_survives_a_killed_worker(cluster, capture, exported_once, tmp_path):
    address, workers = cluster
    out = tmp_path / "sweep"
    arguments = ["sweep", capture, "--grid", "model.weight_bits=4,8,99", "--until", "export"]
    arguments += ["--out", out, *tiny.OPTIONS]
    child = tiny.start_command(*arguments, "--scheduler", address)
    while not (busy := find_busy_worker(workers, out)):
        assert child.poll() is None
        time.sleep(0.02)
    busy.kill()
    output, errors = child.communicate(timeout=300)
    assert child.returncode == 1 and "1 of 3 points failed" in errors
    assert "Failed: model.weight_bits=99" in output

    rows = json.loads((out / "sweep.json").read_text())
    assert [(row["model.weight_bits"], bool(row["error"])) for row in rows] == [
        (4, False),
        (8, False),
        (99, True),
    ]
    four, eight = ((out / row["page"]).parent for row in rows[:2])
    assert read_files(eight, "model.onnx") == read_files(exported_once, "model.onnx")
    assert read_files(four, "model.onnx") != read_files(eight, "model.onnx")
    for shared in ("steps/received.npz", "steps/trained/weights.npz"):
        assert (four / shared).samefile(eight / shared)
    with (out / "sweep.csv").open() as table:
        assert [row["ber"] for row in csv.DictReader(table)][:2] == [
            str(r["ber"]) for r in rows[:2]
        ]
    page = (out / "sweep.html").read_text()
    assert "<img" in page and "<b>测" not in page

    before = read_files(out)
    run_command(*arguments, "--scheduler", "nothing-is-asked-of-it", status=1)
    assert read_files(out) == before


def test_an_interrupted_local_sweep_keeps_its_points_and_leaves_no_worker(tmp_path):
    arguments = ["sweep", "thz-reference", "--set", "link.symbols=8000", "--until", "receive"]
    arguments += ["--out", tmp_path, "--workers", 1]
    child = tiny.start_command(
        *arguments,
        *("--grid", "link.snr_db=18,19,20"),
        stderr=subprocess.STDOUT,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert any(line.startswith("1/3") for line in child.stdout)
    children = psutil.Process(child.pid).children(recursive=True)
    child.send_signal(signal.SIGINT)
    output = child.communicate(timeout=120)[0]
    assert child.returncode == 130 and "Traceback" not in output
    assert children and tiny.wait_for_exit(children)

    modification_times = {
        path: path.stat().st_mtime_ns for path in tmp_path.glob("points/*/report.json")
    }
    options = {"settings": {"link.symbols": 8000}, "until": "receive", "workers": 1}
    points = hwnleq.sweep(
        "thz-reference", tmp_path, {"link.snr_db": [18, 19, 20]}, **options
    ).points
    assert modification_times and all(
        path.stat().st_mtime_ns == written for path, written in modification_times.items()
    )
    snr_db = [point.report.quality["linear"].snr_db for point in points]
    assert snr_db == sorted(set(snr_db))


def test_a_sweep_of_a_run_copies_its_steps_and_warns_of_unequal_intervals(exported, tmp_path):
    result = hwnleq.sweep(
        exported / "recipe.toml",
        tmp_path / "sweep",
        {"hardware.multipliers": [4, 999]},
        until="hls",
    )
    trained = "steps/trained/weights.npz"
    assert all((point.folder / trained).samefile(exported / trained) for point in result.points)
    folded, parallel = result.table.rows
    assert folded.ii > parallel.ii == 1 and folded.gbit_s < parallel.gbit_s
    assert {"II", "Throughput"} <= set(result.table.to_text_table().headings)
    assert _warn_of_unequal_intervals([replace(row, lut=9) for row in (folded, parallel)])
    assert not _warn_of_unequal_intervals([replace(row, lut=9) for row in (folded, folded)])


def test_one_command_takes_a_directory_of_captures_to_figures_and_a_table(tmp_path):
    (lab := tmp_path / "lab").mkdir()
    rx, tx = tiny.create_link()
    noise = np.random.default_rng(1).normal(0, 0.01, (len(rx), 2)) @ [[1], [1j]]
    for power, scale in ((-2, 1), (0, 0.5), (1.5, 1.5)):
        np.savez(lab / f"link_{power}dBm.npz", rx=rx + scale * noise, tx=tx)
    arguments = ["sweep", lab, "--x-label", "Launch power (dBm)", "--until", "receive"]
    run_command(*arguments, "--workers", 1, "--out", out := tmp_path / "paper")
    curve = list(csv.DictReader((out / "curves.csv").read_text().splitlines()))
    bers = {float(row["x"]): float(row["ber"]) for row in curve}
    assert list(bers) == [-2, 0, 1.5] and bers[0] < bers[-2] < bers[1.5]
    names = {
        f"{name}.{kind}" for name in ("ber", "q-factor", "gmi") for kind in ("pdf", "svg", "png")
    }
    assert {path.name for path in out.glob("figures/[!.]*")} == names
    assert "Launch power (dBm) & Equalizer & BER" in (out / "table.tex").read_text()


def test_a_worker_and_a_run_recover_the_same_symbols(tmp_path):
    """A worker has one BLAS thread, and a run as many as there are cores."""
    for threads in "13":
        arguments = ("run", "thz-10g", "--until", "receive", "--set", "link.symbols=32768")
        run_command(*arguments, "--out", tmp_path / threads, env={"OPENBLAS_NUM_THREADS": threads})
    assert read_files(tmp_path / "1", "steps/*.npz") == read_files(tmp_path / "3", "steps/*.npz")


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({}, {}, "empty"),
        ({"link.snr": [1, 2]}, {}, "Did you mean link.snr_db"),
        ({"seed": range(200), "link.snr_db": range(100)}, {}, "limit"),
        ({"seed": [1]}, {"settings": {"seed": 2}}, "both"),
        ({"seed": [1]}, {"workers": 0}, "`workers`"),
    ],
)
def test_a_bad_grid_is_refused(tmp_path, grid, options, message):
    with pytest.raises(hwnleq.InputError, match=message):
        hwnleq.sweep("thz-reference", tmp_path, grid, **options)
