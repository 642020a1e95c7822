"""The importer's scope is fixed, and the manual lists exactly that scope."""

import re
from pathlib import Path

from hwnleq.frontends.qonnx.translate import SUPPORTED_OPS


def test_the_manual_lists_the_supported_operations():
    manual = (Path(__file__).parents[2] / "docs" / "qonnx.md").read_text()
    section = manual.partition("## Supported operations")[2].partition("\n## ")[0]
    assert set(re.findall(r"`([A-Z]\w+)`", section)) == SUPPORTED_OPS
