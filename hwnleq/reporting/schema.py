"""The content of `report.json`. The page and the terminal summary show nothing else."""

from dataclasses import replace
from importlib.metadata import version
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, computed_field, model_validator

from hwnleq.backends.hls.plan import HlsPlan
from hwnleq.backends.hls.prediction import Prediction
from hwnleq.backends.rtl.plan import RtlPlan
from hwnleq.ir.equivalence import Check
from hwnleq.signals.constellation import DEFAULT_LABELING
from hwnleq.signals.metrics import Gain, Quality, compute_gain, limit_snr
from hwnleq.targets.resources import ResourceRow
from hwnleq.targets.target import Target
from hwnleq.toolchain.yosys_result import YosysResult
from hwnleq.training.results import Training

EQUALIZERS = ("linear", "float", "pruned", "fixed")
LINEAR_BASELINES = ("linear", "dd-lms", "minimum-distance")
CHECKS = ("qonnx", "csim", "rtl")


class LinkSummary(BaseModel):
    """The recovered symbols that the run was trained and evaluated on."""

    modulation: str | None  # None for a waveform
    bits_per_symbol: int | float | None  # of one channel: log2(`points`)
    points: int | None = None  # of the constellation, without pilots
    entropy_bits: float | None = None  # below `bits_per_symbol` with probabilistic shaping
    labeling: str | None = None  # the bit labels that BER and GMI use
    # The first channel's points on the sent scale, by label, unless they have a Gray code per rail.
    labeled_points: dict[str, list[float]] = {}
    channels: int
    symbol_rate: float | None
    symbols: dict[str, int]  # in "train", "validation" and "test"
    # Of the linear filters, per symbol of one channel. They are not in the generated hardware.
    receiver_multiplications: int

    @model_validator(mode="after")
    def _complete_square_qam(self) -> Self:
        """A run stored without these keys has uniform square QAM or PAM."""
        if self.bits_per_symbol and not self.points:
            self.points, self.entropy_bits = int(2**self.bits_per_symbol), self.bits_per_symbol
            self.labeling = DEFAULT_LABELING
        return self


class LayerSummary(BaseModel):
    """One node of the graph. Products are per symbol, over all channels."""

    name: str
    operation: str
    elements: int
    format: str
    weight_bits: int | None = None
    front_end: bool = False
    dense: int = 0
    nonzero: int = 0
    powers_of_two: int = 0  # among the non-zero ones


class Multiplications(BaseModel):
    """Real multiplications per symbol of one channel."""

    paper: int | None = None
    nonzero: int | None = None
    front_end: int | None = None
    total: int | None = None


class NetworkSummary(BaseModel):
    channels: int
    delay_symbols: int
    layers: list[LayerSummary]
    multiplications: Multiplications  # `paper` is the dense size of the graph
    host_operations: list[str] = []  # of the model file, and not in the hardware


class ConstellationDiagram(BaseModel):
    """A square two-dimensional histogram of the test symbols of the first channel."""

    kind: Literal["plane", "levels", "transfer"]  # of QAM, PAM and a waveform
    soft: bool = True  # False: the equalizer gives only decisions, and this is its input
    levels: int | None = None  # per rail
    extent: tuple[float, float, float, float]  # left, right, bottom, top
    rows: list[str]  # from the bottom; one base-36 digit per bin, on a logarithmic scale
    wrong: list[tuple[float, float]] = []  # symbols decided wrongly, among the first `marked`
    marked: int = 0


class Throughput(BaseModel):
    """At the target clock, with `lanes` symbols every `ii` cycles."""

    lanes: int | None = None
    ii: int | None = None
    clock_mhz: float | None = None
    gbit_s: float | None = None
    symbols_s: float | None = None  # per channel


class Report(BaseModel):
    """Field names are the keys of report.json. A field is None or empty until its stage has run."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    schema_version: Literal[1] = Field(default=1, alias="schema")
    model: str
    source: str = ""
    seed: int | None = None
    hwnleq_version: str = Field(default_factory=lambda: version("hwnleq"))
    failure: str | None = None  # why the run stopped early
    # On test symbols: EQUALIZERS, then the receiver's other baselines.
    quality: dict[str, Quality | None] = {}
    validation: dict[str, Quality] = {}  # for model selection only
    multiplications: Multiplications = Multiplications()  # derived, unless given
    checks: dict[str, Check] = {}  # CHECKS, and perhaps "brevitas" and "cosim"
    throughput: Throughput = Throughput()  # derived, unless given
    resources: list[ResourceRow] = []
    notes: list[str] = []
    link: LinkSummary | None = None
    target: Target | None = None
    network: NetworkSummary | None = None
    training: Training | None = None
    hls: HlsPlan | None = None
    hls_prediction: Prediction | None = None
    rtl: RtlPlan | None = None
    mapping: YosysResult | None = None
    pictures: dict[str, ConstellationDiagram] = {}  # "linear" and "fixed"

    @model_validator(mode="after")
    def _derive_fields(self) -> Self:
        trained = self.training.quality if self.training else {}
        self.quality = {**dict.fromkeys(EQUALIZERS), **trained, **self.quality}
        if bits := self.link and self.link.bits_per_symbol:
            self.quality, trained = _fill_ngmi(self.quality, bits), _fill_ngmi(trained, bits)
            self.validation = _fill_ngmi(self.validation, bits)
        if baseline := self.baseline_quality:
            self.quality = _limit_network_snr(baseline, self.quality)
            if self.training:
                limited = _limit_network_snr(baseline, trained)
                self.training = self.training.model_copy(update={"quality": limited})
        if baseline := self.validation.get("linear"):
            self.validation = _limit_network_snr(baseline, self.validation)
        checks = dict.fromkeys(CHECKS, Check("not run")) | self.checks
        self.checks = dict(sorted(checks.items(), key=lambda item: item[0] != "brevitas"))
        if "multiplications" not in self.model_fields_set:
            self.multiplications = self._count_multiplications()
        if "throughput" not in self.model_fields_set:
            self.throughput = self._compute_throughput()
        return self

    @property
    def final_equalizer(self) -> str | None:
        """The last of "float", "pruned" and "fixed" that has been evaluated."""
        return next((name for name in reversed(EQUALIZERS[1:]) if self.quality[name]), None)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def baseline(self) -> str:
        """The linear baseline with the fewest test errors. A tie goes to "linear".

        One that was tested on other symbols must be significantly better.
        """
        linear = self.quality["linear"] or Quality()
        bers = {
            name: each.ber or 0
            for name in LINEAR_BASELINES
            if (each := self.quality.get(name))
            if each.bits == linear.bits or compute_gain(linear, each).significant
        }
        return min(bers, key=bers.__getitem__, default="linear")

    @property
    def baseline_quality(self) -> Quality | None:
        return self.quality[self.baseline]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def gain(self) -> dict[str, Gain]:
        """The gain of each equalizer over `baseline`. Report it only if it is `significant`."""
        linear = self.baseline_quality
        others = {name: each for name, each in self.quality.items() if each and name != "linear"}
        return {name: compute_gain(linear, each) for name, each in others.items()} if linear else {}

    def to_json(self) -> str:
        return self.model_dump_json(indent=1) + "\n"

    def _count_multiplications(self) -> Multiplications:
        counted = self.network.multiplications if self.network else Multiplications()
        as_trained = {"paper": self.training.paper_multiplications} if self.training else {}
        return counted.model_copy(update=as_trained)

    def _compute_throughput(self) -> Throughput:
        ii = self.rtl.ii if self.rtl else self.hls.interval if self.hls else None
        if ii is None or self.target is None:
            return Throughput()
        lanes, clock_mhz, link = self.target.lanes, self.target.clock_mhz, self.link
        rate = lanes * clock_mhz * 1e6 / ii
        bits = link.bits_per_symbol * link.channels if link and link.bits_per_symbol else None
        gbit_s = rate * bits / 1e9 if bits else None
        return Throughput(lanes=lanes, ii=ii, clock_mhz=clock_mhz, gbit_s=gbit_s, symbols_s=rate)


def _fill_ngmi(qualities: dict[str, Any], bits_per_symbol: float) -> dict[str, Any]:
    """Results stored without NGMI are all of uniform square constellations."""
    return qualities | {
        name: replace(quality, ngmi=quality.gmi_bits / bits_per_symbol)
        for name, quality in qualities.items()
        if quality and quality.gmi_bits is not None and quality.ngmi is None
    }


def _limit_network_snr(baseline: Quality, qualities: dict[str, Any]) -> dict[str, Any]:
    return {
        name: limit_snr(baseline, quality) if quality and name in EQUALIZERS[1:] else quality
        for name, quality in qualities.items()
    }
