"""Keeping `hls/` usable by hls4ml's `link_existing_project` after the directory is moved."""

import json
import os
import re
import stat
from pathlib import Path

from hwnleq.files import write_text

CONFIG_NAME = "hls4ml_config.yml"
BUILD_SCRIPT_NAME = "build_lib.sh"

_OUTPUT_DIRECTORY = re.compile(rb"^OutputDir:.*", re.MULTILINE)


def update_project_location(project_directory: Path) -> None:
    """hls4ml resolves OutputDir against its working directory, so the path must be absolute."""
    config_path = project_directory / CONFIG_NAME
    script_path = project_directory / BUILD_SCRIPT_NAME
    if not (config_path.is_file() and script_path.is_file()):
        return
    # A JSON string is a YAML string, except for escaped surrogate pairs.
    line = f"OutputDir: {json.dumps(str(project_directory.resolve()), ensure_ascii=False)}"
    content = config_path.read_bytes()
    updated = _OUTPUT_DIRECTORY.sub(lambda _: line.encode(errors="replace"), content)
    if updated != content:
        write_text(config_path, updated.decode(errors="replace"))
    if not os.access(script_path, os.X_OK):  # a copy may have lost the mode
        script_path.chmod(script_path.stat().st_mode | stat.S_IXUSR)


def read_portable_config(config_path: Path) -> bytes:
    """The content without OutputDir, so that moving a run is not an edit."""
    return _OUTPUT_DIRECTORY.sub(b"", config_path.read_bytes())
