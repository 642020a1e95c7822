"""Adding an equalizer, and renaming the attributes of one."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from torch import nn

import hwnleq
from hwnleq.training.layers.named_module import NamedModule, map_names

RUN_TOY = """
import sys
import hwnleq

settings = {
    "link": {"symbols": 8192},
    "model": {"epochs": 1, "quantized_epochs": 0},
    "checks": {"symbols": 1250},
}
hwnleq.run("thz-reference", "run", model="toy", settings=settings, until="csim")
print("torch" in sys.modules)
"""


def test_a_new_equalizer_is_one_new_file(tmp_path):
    package = shutil.copytree(Path(hwnleq.__file__).parent, tmp_path / "hwnleq")
    shutil.copy(Path(__file__).with_name("toy.py"), package / "training" / "models")

    def run_script(script):
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        command = [sys.executable, "-c", script]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    assert run_script(RUN_TOY)[-1] == "True"
    report = json.loads((tmp_path / "run" / "report.json").read_text())
    assert report["training"]["model"] == "toy"
    assert {report["checks"][name]["status"] for name in ("brevitas", "csim")} == {"pass"}
    assert run_script(RUN_TOY)[-1] == "False"  # an unchanged rerun reads only the settings
    list_models = "import sys, hwnleq.cli.options as c; print(c.MODELS, 'torch' in sys.modules)"
    assert {"toy,", "False"} <= set(run_script(list_models))


class Base(NamedModule):
    stored_names = map_names("head")


class Renamed(Base):
    stored_names = map_names(hidden_layer="body")


def test_state_keys_are_stored_names_and_not_attribute_names():
    module = Renamed()
    module.hidden_layer, module.head = nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False)
    assert list(module.state_dict()) == ["body.weight", "head.weight"]
    module.hidden_layer = None
    assert module.hidden_layer is None and list(module.state_dict()) == ["head.weight"]


def test_a_submodule_without_a_stored_name_is_rejected():
    with pytest.raises(TypeError, match="'hidden_layer'"):
        Base().hidden_layer = nn.Identity()
