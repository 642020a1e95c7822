"""Learned digital back-propagation (DBP) that computes a correction to the symbol.

    field[1] = first * symbols                kerr[s] = -j (|field[s]|^2 - mean[s]) field[s]
    field[s+1] = step[s] * (field[s] + c kerr[s])
    gathered[s+1] = carry[s] * gathered[s] + kerr[s+1]
    soft = symbols + last * gathered[steps]

Only the correction is filtered. It is about 20 dB weaker than the symbol, so short filters and
small bit widths suffice. The magnitude of the Kerr phase is absorbed into the
filter gains, so that c is a power of two.
"""

import math
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field

from hwnleq.errors import InputError
from hwnleq.signals.signature import SignalFormat
from hwnleq.training import schema

MAX_STEPS = 32
# With fewer steps, distant steps add in phase for frequencies at opposite edges of the band.
STEPS_PER_DISPERSION = 1.9
TAPS_PER_DISPERSION = 4 * math.pi * 1.1  # the delay spread in samples, with a roll-off of 0.1
PULSE_TAPS = 15
MAX_TRACKER_SYMBOLS = 128  # a slower tracker removes too little of the Kerr phase to matter

FilterTaps = Annotated[schema.Taps, Field(ge=3)] | Literal["auto"]


class Architecture(NamedTuple):
    steps: int
    first_taps: int
    step_taps: int
    last_taps: int
    tracker_symbols: int


class SplitStepSettings(schema.WeightPruningSettings):
    """Learned back-propagation at two samples per symbol."""

    is_small = True
    name: Literal["split-step"] = "split-step"
    steps: Annotated[int, Field(ge=1, le=MAX_STEPS)] | Literal["auto"] = "auto"
    """Nonlinear steps. This and the tap counts follow from the dispersion if they are "auto"."""
    first_taps: FilterTaps = "auto"
    """Taps of the filter that interpolates and reapplies the dispersion."""
    step_taps: FilterTaps = "auto"
    """Taps of each filter between two steps."""
    last_taps: FilterTaps = "auto"
    """Taps of the matched filter that decimates the correction."""
    tracker_symbols: Annotated[int, Field(ge=0, le=MAX_TRACKER_SYMBOLS)] | Literal["auto"] = "auto"
    """The window of the receiver's phase tracker, which has removed some Kerr phase; 0 for none."""
    dispersion: Annotated[float, Field(ge=-100, le=100)] | Literal["auto"] = "auto"
    """Initial beta2 x length x symbol rate squared. "auto" searches both signs."""
    nonlinear_phase_rad: float | Literal["auto"] = "auto"
    """Initial mean Kerr phase of the whole link. "auto" estimates it."""
    input_bits: schema.Bits = 10
    activation_bits: schema.Bits = 9
    sharpness: float = Field(6.0, ge=0, le=50)
    epochs: schema.Epochs = 8
    batch_symbols: schema.Batch = 2048
    learning_rate: schema.Rate = 1e-2
    prune_ratio: float = Field(0.05, ge=0, le=10)

    @property
    def span_symbols(self) -> int:
        steps, first_taps, step_taps, last_taps, tracker_symbols = self.derive_architecture()
        return (first_taps + last_taps + steps * (step_taps + 1) + 3 * tracker_symbols) // 2 + 3

    def derive_architecture(self, tracker_symbols: int = 0) -> Architecture:
        """Return the given sizes, and for each "auto" the smallest that covers `dispersion`."""
        dispersion = 0 if self.dispersion == "auto" else abs(self.dispersion)
        steps = self.steps
        if steps == "auto":
            steps = min(max(round(STEPS_PER_DISPERSION * dispersion), 3), MAX_STEPS)
        spread = TAPS_PER_DISPERSION * dispersion
        is_tracker_fast = tracker_symbols <= min(2 * spread, MAX_TRACKER_SYMBOLS)
        derived = Architecture(
            steps,
            first_taps=max(int(spread - spread / steps / 2) + PULSE_TAPS | 1, 27),
            step_taps=max(round(1.5 * spread / steps) | 1, 7),
            last_taps=max(int(spread / steps / 2) + PULSE_TAPS | 1, 23),
            tracker_symbols=tracker_symbols * is_tracker_fast,
        )
        given = {key: value for key in derived._fields if (value := getattr(self, key)) != "auto"}
        return derived._replace(**given)

    def resolve_auto(self, received: schema.ReceivedRecord) -> Self:
        from hwnleq.dsp.fiber_estimation import MAX_DISPERSION, estimate_fiber

        if received.rails != 2:
            return self  # `build_model` refuses it
        dispersion, index = self.dispersion, received.split.train
        if dispersion == "auto":
            reach = math.inf if self.first_taps == "auto" else self.first_taps / TAPS_PER_DISPERSION
            limit = min(reach, MAX_DISPERSION)
            fiber = estimate_fiber(received.symbols, received.target[index], index, limit)
            dispersion = fiber.dispersion if fiber.is_significant else 0.0
        located = self.model_copy(update={"dispersion": dispersion})
        carrier, tracking = received.receiver.carrier, received.receiver.tracking
        windows = (carrier.window if carrier else 0, tracking.phase_window if tracking else 0)
        architecture = located.derive_architecture(min(filter(None, windows), default=0))
        return located.model_copy(update=architecture._asdict())


def build_model(settings: SplitStepSettings, signal: SignalFormat) -> schema.TorchModel:
    import numpy as np
    import torch
    from torch import Tensor

    from hwnleq.dsp.fiber_estimation import MAX_DISPERSION, FiberEstimate, fit_sections
    from hwnleq.training import fiber_initialization as initialization
    from hwnleq.training.dataset import SymbolDataset
    from hwnleq.training.equalizer import Regressor
    from hwnleq.training.layers.fir import SymmetricFir
    from hwnleq.training.layers.kerr import KerrTerm, PropagationStep
    from hwnleq.training.layers.named_module import map_names
    from hwnleq.training.layers.quantizer import FakeQuantizer
    from hwnleq.training.layers.tracked_phase import TrackedPhase

    sizes = settings.derive_architecture()

    class SplitStep(Regressor):
        stored_names = map_names(
            "kerr",
            first_fir="first",
            field_quantizer="field",
            sum_quantizer="gathered",
            last_fir="last",
            tracked_phase="tracker",
        )
        run_symbols = 256 if sizes.first_taps < 64 else 1024
        restructuring = "symmetric taps pre-added"
        coupling: Tensor

        def __init__(self) -> None:
            super().__init__(settings, signal)
            if signal.rail_count != 2:
                raise InputError(
                    'The split-step model needs I and Q, but the signal is real. Use `model="mlp"`.'
                )
            channels, bits = signal.channel_count, settings.activation_bits
            self.first_fir = SymmetricFir(
                "first", sizes.first_taps, (1, 2), channels, self.input_quantizer, settings
            )
            self.field_quantizer = FakeQuantizer("first_field", bits, rounding="half_up")
            self.kerr = KerrTerm("first", channels, bits)
            self.steps: list[PropagationStep] = []
            for name in (f"step{number}" for number in range(2, sizes.steps + 1)):
                self.steps.append(PropagationStep(name, channels, sizes.step_taps, settings))
                self.add_module(name, self.steps[-1])
            self.sum_quantizer = FakeQuantizer("last_gathered", bits, rounding="half_up")
            self.last_fir = SymmetricFir(
                "last",
                sizes.last_taps,
                (2, 1),
                channels,
                self.sum_quantizer,
                settings,
                bias=True,
            )
            filters = [self.first_fir, *(step.fir for step in self.steps), self.last_fir]
            memory, delay = sum(fir.memory for fir in filters), sum(fir.delay for fir in filters)
            tracker = self.tracked_phase = (
                TrackedPhase(sizes.tracker_symbols, signal, settings)
                if sizes.tracker_symbols
                else None
            )
            self.set_timing(memory, delay)
            if tracker:  # `center_tap` stays aligned with the correction, ahead of the tracker
                self.memory, self.delay = memory + tracker.memory, delay + tracker.delay
            # c, then the power of two that keeps the last filter's taps near 1 for the optimizer.
            self.register_buffer("coupling", torch.ones(2))

        def compute_estimate(self, symbols: Tensor) -> Tensor:
            coupling, output_gain = self.coupling.tolist()
            field = self.field_quantizer(self.first_fir(symbols))
            gathered = kerr = self.kerr(field)
            for step in self.steps:
                field, kerr, gathered = step(field + kerr * coupling, gathered)
            center = self.center_tap(symbols)
            correction = self.last_fir(self.sum_quantizer(gathered)) * output_gain
            if self.tracked_phase:
                return self.tracked_phase(center, correction)
            return center + correction

        def compute_loss(self, estimate: Tensor, target: Tensor, labels: Tensor) -> Tensor:
            """Hold the gain at 1. At a low SNR, the loss alone would shrink the constellation."""
            if self.decision or not self.levels:
                return super().compute_loss(estimate, target, labels)
            gain = (estimate * target).sum() / target.square().sum()
            return super().compute_loss(estimate / gain, target, labels) + (gain - 1).square()

        @torch.no_grad()
        def initialize_weights(self, train: SymbolDataset) -> None:
            power = float(train.target.square().sum(1).mean())
            fiber = self._estimate_fiber(train, power)
            per_step = fiber.phase_per_power / sizes.steps or 2.0**-20
            shift = round(math.log2(abs(per_step)))
            coupling = math.copysign(2.0**shift, per_step)
            gain = (per_step / coupling) ** 0.5
            self.coupling[:] = coupling
            dispersions = initialization.compute_step_dispersions(fiber.dispersion, sizes.steps)

            def design_fir(fir: SymmetricFir, dispersion: float, scale: float) -> None:
                is_shaped = fir in (self.first_fir, self.last_fir)
                taps = initialization.design_symmetric_fir(fir.taps, dispersion, shaped=is_shaped)
                fir.set_taps(torch.as_tensor(taps * scale, dtype=torch.complex64))

            design_fir(self.first_fir, dispersions[0], 2 * gain)
            for step, change in zip(self.steps, np.diff(dispersions), strict=True):
                design_fir(step.fir, change, 1)
                design_fir(step.carry_fir, change, 1)
            design_fir(self.last_fir, -dispersions[-1], 1 / gain)
            # The mean rotation follows the field's power variance, which dispersion makes Gaussian.
            variance = 1 - 0.3 / max(abs(fiber.dispersion), 1)
            for kerr in (self.kerr, *(step.kerr for step in self.steps)):
                kerr.mean.fill_(power * gain**2 * (1 + variance / signal.channel_count))
            if self.tracked_phase:
                self.tracked_phase.set_triangular_taps(power / signal.channel_count)

        def _estimate_fiber(self, train: SymbolDataset, power: float) -> FiberEstimate:
            assert settings.dispersion != "auto", "resolve_auto sets the dispersion"
            symbols, target, index = (
                each.cpu().numpy() for each in (train.received, train.target, train.index)
            )
            fiber = fit_sections(symbols, target, index, settings.dispersion)[-1]
            if settings.nonlinear_phase_rad != "auto":
                fiber = FiberEstimate(fiber.dispersion, settings.nonlinear_phase_rad / power, 1)
            self.notes.append(
                f"Training started from a dispersion of {fiber.dispersion:.2f} (beta2 x length x "
                f"symbol rate squared) and a Kerr phase of {fiber.phase_per_power * power:.3f} rad."
                f" It has {sizes.steps} step(s), and filters of {sizes.first_taps}, "
                f"{sizes.step_taps} and {sizes.last_taps} taps."
                if fiber.is_significant
                else "No fiber within the filters' length explains the linear equalizer's error, "
                "so expect no gain from split-step. For a nonlinearity other than the Kerr "
                "effect, use the mlp model."
            )
            if abs(fiber.dispersion) > 0.9 * MAX_DISPERSION:
                self.notes.append(
                    f"split-step covers a dispersion of up to {MAX_DISPERSION:g}. On a longer link "
                    "it compensates only the spans nearest to the transmitter."
                )
            return fiber

        def count_multiplications(self) -> int:
            """Count each tap separately, without the symmetric pre-addition."""
            inner_taps = 2 * 2 * sizes.step_taps * (sizes.steps - 1)
            count = 4 * (sizes.first_taps + inner_taps + sizes.last_taps) + 8 * sizes.steps
            return count + (self.tracked_phase.multiplication_count if self.tracked_phase else 0)

    return SplitStep()
