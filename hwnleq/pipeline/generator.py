"""The version of the code behind a stage, as a digest of its sources and templates."""

from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from hwnleq.pipeline.run_directory import compute_digest, compute_file_digest

PACKAGE_DIRECTORY = Path(__file__).parents[1]


@dataclass(frozen=True)
class GeneratorVersion:
    sources: tuple[str, ...]  # files and directories, relative to the package
    libraries: tuple[str, ...] = ()  # distributions whose version affects the output

    @cached_property
    def sha256(self) -> str:
        roots = [PACKAGE_DIRECTORY / name for name in self.sources]
        if missing := [root for root in roots if not root.exists()]:
            raise FileNotFoundError(f"The generator source {missing[0]} does not exist.")
        paths = (path for root in roots for path in (root, *root.rglob("[!.]*")))
        digests = {
            path.relative_to(PACKAGE_DIRECTORY).as_posix(): compute_file_digest(path)
            for path in paths
            if path.is_file() and "__pycache__" not in path.parts
        }
        return compute_digest(
            (sorted(digests.items()), [_get_version(name) for name in self.libraries])
        )


def _get_version(distribution: str) -> str | None:
    try:
        return version(distribution)
    except PackageNotFoundError:  # the stage reports a missing library if it has to run
        return None
