"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from hwnleq.training.models import MODEL_MODULES

PRESETS = (
    "fiber-375km, fiber-1190km, fiber-1200km, imdd-100g, thz-reference, thz-10g, thz-20g, thz-30g"
)
MODELS = ", ".join(name for name in MODEL_MODULES if name != "custom")  # that one is API-only
CAPTURE_FILES = "A capture file or one per rail (I, Q, I, Q)"
StepName = Literal["receive", "train", "export", "hls", "csim", "synth"]

RunDir = Annotated[Path, Argument(metavar="DIR", help="A run directory.")]
Source = Annotated[
    list[str],
    Argument(
        metavar="SOURCE",
        help=f"{CAPTURE_FILES}, a recipe (.toml), a QONNX model (.onnx) or a preset: {PRESETS}.",
    ),
]
OutDir = Annotated[
    Path, Option(metavar="DIR", help="Output directory: new, or an existing one to resume.")
]
OutFile = Annotated[Path, Option(metavar="FILE.npz", help="Output file.")]
Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a recipe setting; repeatable."),
]
ModelName = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help=f"{MODELS}. Default: split-step for a fiber, trellis for strong ISI, else mlp.",
    ),
]
Tx = Annotated[
    list[Path] | None,
    Option(
        metavar="FILE",
        help="Transmitted data, if in a separate file; repeat for one file per rail.",
    ),
]
RxKey = Annotated[
    str | None,
    Option(
        metavar="KEY", help="Variable or column of the received samples; name:0 selects a column."
    ),
]
TxKey = Annotated[
    str | None, Option(metavar="KEY", help="Variable or column of the transmitted data.")
]
Device = Annotated[str | None, Option(metavar="NAME", help="Train on cpu, cuda or cuda:N.")]
Until = Annotated[StepName | None, Option(help="Stop after this step.")]
Workers = Annotated[
    int | None, Option(metavar="N", help="Local worker processes. Default: one per core.")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Use the workers of this Dask scheduler.")
]
Force = Annotated[bool, Option("--force", help="Allow discarding hand edits or a trained model.")]
Overwrite = Annotated[
    bool, Option("--force", help="Overwrite an --out file that hwnleq did not write.")
]
