"""The value of each capture, from its name, a pattern or a table."""

import numpy as np
import pytest

from hwnleq.errors import InputError
from hwnleq.io.capture_values import resolve_values
from hwnleq.studies.sweep_captures import select_captures


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("link_-2dBm.mat link_0dBm.mat link_+1.5dBm.mat", [-2, 0, 1.5]),
        ("rop_-10dBm.mat rop_-12dBm.mat", [-10, -12]),
        ("P_m2dbm.h5 P_p0p5dbm.h5", [-2, 0.5]),
        ("launch-2dBm.npz launch3dBm.npz", [-2, 3]),
        ("link--2dBm.npz link-3dBm.npz", [-2, 3]),
        ("0712_osnr20dB_1dBm_r1.csv 0713_osnr20dB_2dBm_r2.csv", [1, 2]),
        ("rop-10dBm.mat rop-12dBm.mat", None),  # a minus sign or a separator
        ("osnr20dB_1dBm.csv osnr21dB_2dBm.csv", None),
        ("a1.npz a2.npz", None),
    ],
)
def test_only_an_unambiguous_name_gives_a_value(names, expected):
    found = resolve_values(None, names.split())
    assert (found and list(found.by_name.values())) == expected


def test_a_pattern_gives_the_sign_and_selects_the_files():
    names = ["rop-10_a.mat", "rop-1.25_b.mat", "rop(1).mat", "sent.mat"]
    assert resolve_values("rop{}_*", names).by_name == {names[0]: -10, names[1]: -1.25}
    assert resolve_values("lab/rop-{}_a.mat", names).by_name == {names[0]: 10}
    assert resolve_values("rop({})", names).by_name == {names[2]: 1}


def test_a_pattern_reads_back_any_value():
    values = np.random.default_rng(0).uniform(-30, 30, 200).round(2).tolist()
    for spell in (str, "{:+}".format, lambda v: str(v).replace("-", "m").replace(".", "p")):
        names = [f"run7_{spell(value)}.npz" for value in values]
        by_name = resolve_values("run*_{}", names).by_name
        assert [by_name[name] for name in names] == values


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("file,OSNR (dB)\na.mat,-1.5\nlab/b c.mat,2\n", "utf-8"),
        ('file;OSNR (dB)\r\na.mat;-1,5\r\n;\r\n"b c.mat";2;\r\n', "utf-8-sig"),
        ("file\tOSNR (dB)\r\na.mat\t\u22121.5\r\nC:\\lab\\b c.mat\t2\r\n", "utf-16"),
    ],
)
def test_a_table_as_spreadsheets_save_it(tmp_path, text, encoding):
    (tmp_path / "values.csv").write_bytes(text.encode(encoding))
    found = resolve_values(tmp_path / "values.csv", ["a.mat", "b c.mat"])
    assert (found.by_name, found.label) == ({"a.mat": -1.5, "b c.mat": 2}, "OSNR (dB)")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.mat,high\n", "line 1"),
        ("a.mat,1\na.mat,2\n", "line 2"),
        ("a.mat,nan\n", "line 1"),
        ("a.mat,1,5\n", "line 1"),
        ("c.mat,1\n", "lists c.mat"),
        ("", "matches none"),
    ],
)
def test_an_invalid_table_is_refused(tmp_path, text, message):
    (tmp_path / "values.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        resolve_values(tmp_path / "values.csv", ["a.mat"])


def test_a_directory_gives_its_captures_in_the_order_of_their_values(tmp_path):
    names = ["p_10dBm.npz", "p_-1dBm.npz", "p_2dBm.npz", "._p_2dBm.npz", "tx.mat", "notes.txt"]
    for name in names:
        (tmp_path / name).touch()
    captures = select_captures(tmp_path, {"seed": [1]}, None, {"capture.tx": tmp_path / "tx.mat"})
    assert captures.axes == {"source": [str(tmp_path / names[i]) for i in (1, 2, 0)], "seed": [1]}
    assert captures.notes == ["These files have no value, and are left out: notes.txt."]
    with pytest.raises(InputError, match=r"no value for b\.npz"):
        select_captures("a.npz", {"source": ["a.npz", "b.npz"]}, {"a.npz": 1}, {})
    with pytest.raises(InputError, match="needs captures"):
        select_captures("thz-reference", {"seed": [1]}, "p_{}", {})
