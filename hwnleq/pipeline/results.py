"""The typed result of each stage, as stored under `result` in `steps/<stage>.json`.

Each alias is a stored key, so renaming a field does not change the format.
"""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from hwnleq.backends.hls.plan import HlsPlan
from hwnleq.backends.hls.prediction import Prediction
from hwnleq.backends.rtl.plan import RtlPlan
from hwnleq.ir.equivalence import Check
from hwnleq.reporting.schema import ConstellationDiagram, LinkSummary, NetworkSummary
from hwnleq.signals.metrics import Quality
from hwnleq.toolchain.yosys_result import YosysResult
from hwnleq.training.results import Training


class StageResult(BaseModel):
    """The base class, and the result of a stage that only writes files."""

    model_config = ConfigDict(validate_by_name=True)


class ScoredResult(StageResult):
    """Signal quality and constellation diagrams, by equalizer name."""

    test_quality: Annotated[dict[str, Quality], Field(alias="quality")] = {}
    validation_quality: Annotated[dict[str, Quality], Field(alias="validation")] = {}
    diagrams: Annotated[dict[str, ConstellationDiagram], Field(alias="pictures")] = {}
    notes: Annotated[list[str], Field(alias="notes")] = []


class CheckResult(StageResult):
    checks: Annotated[dict[str, Check], Field(alias="checks")]


class ReceiveResult(ScoredResult):
    link: Annotated[LinkSummary, Field(alias="link")]


class TrainingResult(StageResult):
    training: Annotated[Training, Field(alias="training")]


class ReferenceResult(ScoredResult, CheckResult):
    network: Annotated[NetworkSummary, Field(alias="network")]


class HlsResult(StageResult):
    hls_plan: Annotated[HlsPlan, Field(alias="hls")]
    prediction: Annotated[Prediction, Field(alias="hls_prediction")]


class RtlResult(StageResult):
    rtl_plan: Annotated[RtlPlan, Field(alias="rtl")]


class SynthesisResult(StageResult):
    mapping: Annotated[YosysResult, Field(alias="mapping")]
