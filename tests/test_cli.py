"""Commands take the parameters of the API, and their errors name flags instead."""

import inspect
from annotationlib import Format

import pytest

import hwnleq
from hwnleq.cli import app, main
from hwnleq.cli.common import translate_parameters


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Give `rx_key` and `tx`.", "Give --rx-key and --tx."),
        ("`settings`, `limits`, `timeout_s`", "--set, --max, --timeout"),
        ("`force=True` or `cosim=False`", "--force or --no-cosim"),
        ('`model="mlp"`, `workers=2`', "--model mlp, --workers 2"),
        ("`lanes` and `hwnleq doctor`", "`lanes` and `hwnleq doctor`"),
    ],
)
def test_parameters_become_flags(message, expected):
    assert translate_parameters(message) == expected


def test_one_error_names_the_parameter_or_the_flag(tmp_path, monkeypatch, capsys):
    output_path = str(tmp_path / "capture.txt")
    with pytest.raises(hwnleq.InputError, match="`out`") as failure:
        hwnleq.simulate("thz-reference", output_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("sys.argv", ["hwnleq", "simulate", "thz-reference", "--out", output_path])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert capsys.readouterr().err == f"hwnleq: {failure.value}\n".replace("`out`", "--out")


COMMANDS = {command.callback.__name__: command.callback for command in app.registered_commands}


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - {"compare", "settings"}))
def test_a_command_has_the_parameters_of_its_function(name):
    command, function = COMMANDS[name], getattr(hwnleq, name)
    names = inspect.signature(command).parameters.keys() - {"as_json"}  # only formats the result
    inspect.signature(function, annotation_format=Format.STRING).bind(**dict.fromkeys(names))
