import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hwnleq.errors import InputError
from hwnleq.io.capture_files import read_capture
from hwnleq.signals.settings import CaptureSettings
from tests.io.capture_fixtures import generate_qam

RX, TX = generate_qam(300)
RX = RX.round(5)
HEADER = "rx_i,rx_q,tx_i,tx_q\n"
ROWS = [f"{r.real:.5f},{r.imag:.5f},{t.real:g},{t.imag:g}\n" for r, t in np.hstack([RX, TX])]
BODY = "".join(ROWS)
TABLE = HEADER + BODY
FRAME = pd.DataFrame({"rx": RX[:, 0], "tx": TX[:, 0]})


def format_matlab(values, separator):
    return separator.join(
        f"{value.real:.5f} {'+-'[int(value.imag < 0)]} {abs(value.imag):.5f}i" for value in values
    )


TEXT_FORMATS = {
    "plain": TABLE,
    "no header": BODY,
    "Windows": "\ufeff" + TABLE.replace("\n", "\r\n"),
    "old Mac line ends": TABLE.replace("\n", "\r"),
    "tabs": TABLE.replace(",", "\t"),
    "spaces": "# " + TABLE.replace(",", "   "),
    "semicolons and decimal commas": TABLE.replace(",", ";").replace(".", ","),
    "Excel's separator line": "sep=;\n" + TABLE.replace(",", ";"),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in TABLE.splitlines()),
    "trailing separators": TABLE.replace("\n", ",\n") + ",,,,\n",
    "typographic minus": TABLE.replace("-", "\N{MINUS SIGN}"),
    "title, units and footer": f"Run 7, 3 dBm\n\n{HEADER}V,V,-,-\n{BODY}End of data\n",
    "empty cells after every row": TABLE.replace("\n", "\n,,,\n"),
    "empty line and comment": HEADER + "".join([*ROWS[:9], "\n# gain changed\n", *ROWS[9:]]),
    "header in words": "Received I (V),Received Q (V),Sent Real,Sent Imag\n" + BODY,
    "another order": "".join(",".join(line.split(",")[::-1]) + "\n" for line in TABLE.split()),
    "pandas' complex cells": FRAME.to_csv(),
    "pandas without names": pd.DataFrame(np.hstack([RX, TX])).to_csv(),
    "MATLAB's complex cells": "\n".join(format_matlab(row, ",") for row in np.hstack([RX, TX])),
    "row vectors": f"rx,{format_matlab(RX[:, 0], ',')}\ntx,{format_matlab(TX[:, 0], ',')}\n",
}


def read_text(directory, text, need_tx=True, **settings):
    (directory / "lab.csv").write_text(text, encoding="utf-8", newline="")
    return read_capture(directory / "lab.csv", CaptureSettings(**settings), need_tx=need_tx)


@pytest.mark.parametrize("text_format", TEXT_FORMATS)
def test_text_formats_give_the_same_capture(tmp_path, text_format):
    capture = read_text(tmp_path, TEXT_FORMATS[text_format])
    assert_allclose(capture.rx, RX, atol=1e-12)
    assert_array_equal(capture.tx, TX)


@pytest.mark.parametrize(
    "preamble",
    [
        "Time (ns),Channel 1 (V)",
        "Time \N{FULLWIDTH LEFT PARENTHESIS}ns\N{FULLWIDTH RIGHT PARENTHESIS},Channel 1",
        "Model,DPO73304\nSample Interval,1.25e-11\nRecord Length,300\n\nx,CH1",
    ],
)
def test_an_oscilloscope_export_states_its_rate(tmp_path, preamble):
    body = "".join(f"{n / 80:.6f},{value:.5f}\n" for n, value in enumerate(RX[:, 0].real))
    capture = read_text(tmp_path, f"{preamble}\n{body}", need_tx=False)
    assert_allclose(capture.rx, RX.real)
    assert capture.sample_rate == pytest.approx(80e9)


def test_sent_symbols_in_a_shorter_column(tmp_path):
    rx = np.repeat(RX[:, 0].real, 2) + np.tile([0, 1e-3], 300)
    frame = pd.concat({"rx": pd.Series(rx), "tx": pd.Series(TX[:, 0].real)}, axis=1)
    capture = read_text(tmp_path, frame.to_csv(index=False))
    assert (capture.rx.shape, capture.tx.shape) == ((600, 1), (300, 1))


def test_keys_pair_columns_by_index(tmp_path):
    capture = read_text(tmp_path, BODY, rx_key="1+0", tx_key="3+2")
    assert_allclose(capture.rx, 1j * RX.conj())


@pytest.mark.parametrize("line", [0, 298])
@pytest.mark.parametrize("cell", ["", "NaN", "inf", "n/a", "#VALUE!", "about 0.3"])
@pytest.mark.parametrize("column", [0, 1])
def test_an_invalid_cell_is_named_and_never_skipped(tmp_path, line, cell, column):
    cells = ROWS[line].split(",")
    cells[column] = cell
    rows = [*ROWS[:line], ",".join(cells), *ROWS[line + 1 :]]
    message = f"Line {line + 2}, column {column + 1} is"
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, HEADER + "".join(rows))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (HEADER, "No table of numbers"),
        ("I,Q\n" + "0.5,0.1 V\n0.2,0.3 V\n" * 99, "Line 2, column 2 is not a plain"),
        ("I,Q\n" + "0.5,0.1-\n0.2,0.3-\n" * 99, "Line 2, column 2 is not a plain"),
        ("rx;tx\n" + "870;1\n1.234;3\n-15;1\n" * 99, "'1.234' among integers"),
        (HEADER[:-6] + "\n" + "".join(r.rpartition(",")[0] + "\n" for r in ROWS), "one rail"),
        ("I_out,I_in,Q_in\n" + "".join(r.partition(",")[2] for r in ROWS), "I_out is one rail"),
        ("about 0.3\n" + "0.5\n0.2\n" * 99, "Line 1, column 1 is not a plain"),
        (TABLE.encode("utf-16-le").decode("latin-1"), "NUL characters"),
    ],
    ids=[
        "empty",
        "header only",
        "units",
        "trailing minus",
        "thousands",
        "lost rail",
        "lost rx rail",
        "first cell",
        "no BOM",
    ],
)
def test_refusals_name_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_encodings_give_the_same_samples_and_rate(tmp_path, encoding):
    rows = [f"{index / 80e3:.8f}\t{value:.5f}" for index, value in enumerate(RX[:, 0].real)]
    text = "\r\n".join(["Time (\N{MICRO SIGN}s)\tCH1", *rows]).replace("-", "\N{EN DASH}")
    (tmp_path / "scope.txt").write_bytes(text.encode(encoding))
    capture = read_capture(tmp_path / "scope.txt", need_tx=False)
    assert_array_equal(capture.rx, RX.real)
    assert capture.sample_rate == pytest.approx(80e9, rel=1e-5)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("number_format", ["{:.1f}", "{:g}"])
def test_one_column_with_a_decimal_comma_is_one_channel(tmp_path, seed, number_format):
    expected = (10 * generate_qam(seed=seed)[0].real + 5).round(1)
    text = "\n".join(map(number_format.format, expected[:, 0])).replace(".", ",")
    assert_array_equal(read_text(tmp_path, text, need_tx=False).rx, expected)


def test_adc_codes_beside_symbol_indices_are_two_columns(tmp_path):
    indices = np.random.default_rng(0).integers(8, size=2000)
    codes = 20 * indices + np.random.default_rng(1).integers(30, 45, size=2000)
    capture = read_text(tmp_path, "\n".join(map("{},{}".format, codes, indices, strict=True)))
    assert_array_equal(np.c_[capture.rx, capture.tx], np.c_[codes, indices])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("column_count", "separator"), [(1, ","), (2, ","), (2, "\t"), (2, " ")])
def test_a_nan_row_from_pandas_is_refused_with_its_line(tmp_path, seed, column_count, separator):
    frame = pd.DataFrame(generate_qam(seed=seed)[0].view(float), columns=["I", "Q"]).iloc[
        :, :column_count
    ]
    index = seed and np.random.default_rng(seed).integers(1, len(frame) - 1)
    frame.iloc[index] = np.nan
    with pytest.raises(InputError, match=f"Line {index + 2}, column 1 is empty"):
        read_text(tmp_path, frame.to_csv(index=False, sep=separator), need_tx=False)


@pytest.mark.parametrize("line_end", ["\n", "\r\r\n"])
def test_an_empty_line_in_one_column_is_a_missing_sample(tmp_path, line_end):
    lines = list(map(str, RX[:, 0].real))
    assert_array_equal(read_text(tmp_path, line_end.join(lines), need_tx=False).rx, RX.real)
    lines[100] = ""
    with pytest.raises(InputError, match=r"Line [12]01, column 1 is empty.*delete the empty line"):
        read_text(tmp_path, line_end.join(lines), need_tx=False)


@pytest.mark.parametrize("header", [[], ["rx"]])
@pytest.mark.parametrize("empty_line", ["\n", "\r\n", " \n"])
@pytest.mark.parametrize(
    ("before", "between", "after"), [(3, 0, 0), (0, 0, 3), (1, 1, 1), (2, 2, 5)]
)
def test_empty_rows_around_one_column_are_skipped(
    tmp_path, header, empty_line, before, between, after
):
    lines = [f"{cell}\n" for cell in [*header, *RX[:, 0].real]]
    text = empty_line * before + (empty_line * between).join(lines) + empty_line * after
    assert_array_equal(read_text(tmp_path, text, need_tx=False).rx, RX.real)


def test_a_gap_in_the_time_column_is_refused_but_rounding_is_not(tmp_path):
    frame = pd.DataFrame({"time": np.arange(300) / 80e9, "rx": RX[:, 0].real})
    rounded = frame.round({"time": 11}).to_csv(index=False)
    assert len(read_text(tmp_path, rounded, need_tx=False).rx) == 300
    with pytest.raises(InputError, match="samples are missing after sample 200"):
        read_text(tmp_path, frame.drop(200).to_csv(index=False), need_tx=False)


@pytest.mark.parametrize(
    "line", ["# symbol_rate = 32 GBd", "Symbol rate (GBaud),32", "Baud rate: 32000 MBd", "Rs,32"]
)
def test_a_rate_above_the_table_may_have_a_unit(tmp_path, line):
    capture = read_text(tmp_path, f"{line}\nSample rate,80 GSa/s\n{TABLE}")
    assert (capture.symbol_rate, capture.sample_rate) == (32e9, 80e9)
