"""A sequence detector for PAM with strong intersymbol interference, without a feedback loop.

    y = filter * input                      toward a response of `memory` + 1 symbols
    metric[b] = table[b](y)                 for each branch b, a run of that many symbols
    forward[k][s'] = max over b = (s, s') of forward[k-1][s] + metric[b], one symbol later
    backward[k][s] = max over b = (s, s') of backward[k-1][s'] + metric[b], one symbol earlier
    score[x] = max over the states s with symbol x of forward[passes][s] + backward[passes][s]

This is min-sum (max-log BCJR) over a sliding window, unrolled, with the sign reversed. A metric is
a log-likelihood in nats, offset to be unsigned, so the sums need no normalization.
"""

from typing import Annotated, Literal, Self

from pydantic import Field

from hwnleq.errors import InputError
from hwnleq.signals.signature import SignalFormat
from hwnleq.training import schema

AUTO_BRANCHES = 64
MAX_BRANCHES = 1024
MAX_TAPS = 65
MAX_TAIL_SYMBOLS = 32
MIN_TAIL_GAIN = 1.1  # in error power; a smaller gain is not worth the cancellation's multipliers
ERROR_TOLERANCE = 1.03  # a smaller trellis may add this factor, or 0.13 dB, to the error power
MIN_DEVIATION = 0.1  # of the metrics' noise, in minimum distances; below, gradients vanish
# Log-scales and offsets need larger steps than the means and taps.
SHAPE_RATE_FACTOR = 10


class TrellisSettings(schema.WeightPruningSettings):
    """A learned filter, learned branch metrics and unrolled min-sum passes, for real symbols."""

    is_small = True
    name: Literal["trellis"] = "trellis"
    memory: Annotated[int, Field(ge=1, le=9)] | Literal["auto"] = "auto"
    """Symbols in a state. "auto" selects it on validation symbols, for up to 64 branches."""
    passes: int = Field(12, ge=1, le=32)
    """Trellis steps in each direction."""
    shortening_taps: Annotated[schema.Taps, Field(le=MAX_TAPS)] | Literal["auto"] = "auto"
    """Taps of the filter on recovered symbols. On samples, the linear filter takes its place."""
    tail_symbols: Annotated[int, Field(ge=0, le=MAX_TAIL_SYMBOLS)] | Literal["auto"] = "auto"
    """The reach of soft decisions that cancel interference beyond `memory`; 0 for none."""
    metric_range: float = Field(15.0, ge=1, le=255)
    """The log-likelihood ratio, in nats, at which a branch metric saturates."""
    metric_bits: schema.Bits = 5
    """Bit width of a branch metric."""
    activation_bits: Annotated[schema.Bits, Field(le=10)] = 8
    """Bit width of the filter's output, which addresses the tables of branch metrics."""
    input_bits: schema.Bits = 10
    weight_bits: schema.Bits = 10
    epochs: schema.Epochs = 3
    quantized_epochs: schema.Epochs = 1
    batch_symbols: schema.Batch = 2048
    learning_rate: schema.Rate = 1e-3

    @property
    def sizes(self) -> tuple[int, int, int]:
        """`memory`, `shortening_taps` and `tail_symbols`, each at its minimum if it is "auto"."""
        return (
            1 if self.memory == "auto" else self.memory,
            1 if self.shortening_taps == "auto" else self.shortening_taps,
            0 if self.tail_symbols == "auto" else self.tail_symbols,
        )

    @property
    def span_symbols(self) -> int:
        memory, taps, tail_symbols = self.sizes
        return 2 * self.passes + taps + (4 * tail_symbols + memory + taps if tail_symbols else 0)

    def resolve_auto(self, received: schema.ReceivedRecord) -> Self:
        from hwnleq.dsp.shortening import (
            FEEDBACK_TAPS,
            ShorteningProblem,
            find_adequate,
            list_memories,
        )

        if received.rails != 1 or (constellation := received.constellation) is None:
            return self  # `build_model` refuses it
        memories = list_memories(constellation.size, AUTO_BRANCHES)
        if self.memory != "auto":
            _check_branch_count(constellation.size, self.memory)
            memories = [self.memory]
        split, sizes = received.split, []
        for sent in received.target.T:
            problem = ShorteningProblem(
                received.symbols, sent, split.train, split.validation, MAX_TAPS, MAX_TAIL_SYMBOLS
            )
            best, _ = problem.select_trellis(constellation, memories, ERROR_TOLERANCE)
            reaches = [best.memory, *(each for each in FEEDBACK_TAPS if each > best.memory)]
            errors = [problem.solve_memory(reach).error_power for reach in reaches]
            has_tail = errors[0] > MIN_TAIL_GAIN * min(errors)
            # An echo's correlation in the linear filter's error repeats at twice its delay.
            reach = min(2 * reaches[find_adequate(errors, ERROR_TOLERANCE)], MAX_TAIL_SYMBOLS)
            tail_symbols = reach if has_tail else 0
            sizes.append((best.memory, len(best.filter.taps), tail_symbols))
        memory, taps, tail_symbols = map(max, zip(*sizes, strict=True))
        tail_symbols = tail_symbols if self.tail_symbols == "auto" else self.tail_symbols
        derived = {
            "memory": memory,
            "shortening_taps": max(min(taps, MAX_TAIL_SYMBOLS), tail_symbols) | 1,
            "tail_symbols": tail_symbols,
        }
        return self.model_copy(update={key: derived[key] for key, value in self if value == "auto"})


def _check_branch_count(point_count: int, memory: int) -> None:
    if (branch_count := point_count ** (memory + 1)) > MAX_BRANCHES:
        raise InputError(
            f"model.memory = {memory} gives {branch_count:,} branches for {point_count} levels, "
            f"and the limit is {MAX_BRANCHES:,}. Lower it."
        )


def build_model(settings: TrellisSettings, signal: SignalFormat) -> schema.TorchModel:
    import numpy as np
    import torch
    from torch import Tensor, nn

    from hwnleq.dsp.mimo import Filter
    from hwnleq.dsp.shortening import MAX_FIT_SYMBOLS, Branches, ShorteningProblem
    from hwnleq.training.dataset import SymbolDataset
    from hwnleq.training.equalizer import Classifier
    from hwnleq.training.layers.dense import DenseLayer
    from hwnleq.training.layers.named_module import NamedModule, map_names
    from hwnleq.training.layers.quantizer import FakeQuantizer, freeze_constant
    from hwnleq.training.layers.soft_cancellation import SoftCancellation
    from hwnleq.training.layers.window import DelayLine

    if signal.rail_count != 1 or signal.constellation is None:
        raise InputError(
            "The trellis model needs real-valued sent symbols, such as PAM4. For QAM or a "
            'waveform, use `model="mlp"`.'
        )
    constellation = signal.constellation
    memory, taps, tail_symbols = settings.sizes
    # On samples, the linear filter can shorten the channel, unless soft decisions need its symbols.
    is_filter_shared = signal.samples is not None and not tail_symbols
    tail_delay = memory + 1 + taps // 2  # the filter then reads errors only beyond the memory
    _check_branch_count(point_count := constellation.size, memory)
    channels, passes, state_count = signal.channel_count, settings.passes, point_count**memory

    class BranchMetrics(NamedModule):
        """Maps [time, channels] to [time, channels x branches], with a Gaussian per branch."""

        stored_names = map_names("quantizer")

        def __init__(self, source: FakeQuantizer) -> None:
            super().__init__()
            self.source = [source]  # in a list, so that it is not registered twice
            self.means, self.log_scales, self.offsets = (
                nn.Parameter(torch.zeros(channels, state_count * point_count)) for _ in range(3)
            )
            self.quantizer = FakeQuantizer("metrics", settings.metric_bits, signed=False)

        def compute_metrics(self, filtered: Tensor) -> Tensor:
            scales = (SHAPE_RATE_FACTOR * self.log_scales.to(filtered)).exp()
            costs = ((filtered[..., None] - self.means) * scales).square()
            costs = costs + SHAPE_RATE_FACTOR * self.offsets.to(filtered)
            # A term that all branches share changes no score difference, so it needs no gradient.
            limit = costs.detach().amin(2, keepdim=True) + settings.metric_range
            return torch.relu(limit - costs).flatten(1)

        def forward(self, filtered: Tensor) -> Tensor:
            if not torch.jit.is_tracing():
                return self.quantizer(self.compute_metrics(filtered))
            (source,), step = self.source, self.quantizer.step_size
            # In two's complement order, since Gather counts a negative index from the end.
            codes = torch.tensor(source.code_range, dtype=torch.float64).roll(
                source.code_range.stop
            )
            tables = (self.compute_metrics(codes[:, None] * source.step_size) / step).round() * step
            address = (filtered * (1 / source.step_size)).long().split(1, 1)
            columns = enumerate(tables.float().T.unbind())
            branch_count = state_count * point_count
            metrics = [freeze_constant(table)[address[k // branch_count]] for k, table in columns]
            return self.quantizer(torch.cat(metrics, 1))

    class TrellisStep(NamedModule):
        """One pass: add, compare and select on the metrics of one symbol in the window."""

        stored_names = map_names(delay_line="window")

        def __init__(self, delay: int, is_forward: bool) -> None:
            super().__init__()
            self.delay_line, self.is_forward = DelayLine([delay], 2 * passes - 1), is_forward

        def forward(self, metrics: Tensor, paths: Tensor | None) -> Tensor:
            """`paths` and the result are [time, channels, states]."""
            by_earlier_state = (-1, channels, point_count, state_count)
            by_later_state = (-1, channels, state_count, point_count)
            added, compared = by_earlier_state, by_later_state
            if not self.is_forward:
                added, compared = compared, added
            sums = self.delay_line(metrics).reshape(added)
            if paths is not None:
                sums = sums + paths.unsqueeze(2 if self.is_forward else 3)
            return sums.reshape(compared).max(3 if self.is_forward else 2).values

    class Trellis(Classifier):
        stored_names = map_names(
            "metrics", "shortening", "cancellation", "tail", filtered_quantizer="filtered"
        )
        run_symbols = 256

        def __init__(self) -> None:
            super().__init__(settings, signal)
            filtered = FakeQuantizer("filtered", settings.activation_bits, rounding="half_up")
            filter_memory = filter_delay = 0
            if is_filter_shared:
                self.input_quantizer = filtered
            else:
                self.delay_line, self.filtered_quantizer = DelayLine(range(taps)), filtered
                input_count = taps * channels * (2 if tail_symbols else 1)
                self.shortening = DenseLayer(
                    "shortening", input_count, channels, self.input_quantizer, settings
                )
                filter_memory, filter_delay = taps - 1, taps // 2
            if tail_symbols:
                self.cancellation = SoftCancellation(
                    tail_symbols, channels, constellation, settings
                )
                self.tail = DelayLine([0, tail_delay])
                filter_memory += 2 * self.cancellation.delay + tail_delay
                filter_delay += self.cancellation.delay
            self.metrics = BranchMetrics(filtered)
            self.forward_steps = [TrellisStep(2 * passes - 1 - k, True) for k in range(passes)]
            self.backward_steps = [TrellisStep(k, False) for k in range(passes)]
            for name, steps in (("forward", self.forward_steps), ("backward", self.backward_steps)):
                for number, step in enumerate(steps, 1):
                    self.add_module(f"{name}{number}", step)
            # The passes meet at one state, and its middle symbol is decided.
            self.position = min(memory // 2, passes - 1)
            delay = filter_delay + passes + self.position
            self.set_timing(filter_memory + 2 * passes - 1, delay)

        def compute_estimate(self, symbols: Tensor) -> Tensor:
            if tail_symbols:
                pairs = self.tail(torch.cat(self.cancellation(symbols), 1))
                symbols = torch.cat([pairs[:, :channels], pairs[:, 3 * channels :]], 1)
            if not is_filter_shared:
                symbols = self.filtered_quantizer(self.shortening(self.delay_line(symbols)))
            metrics, forward, backward = self.metrics(symbols), None, None
            for forward_step, backward_step in zip(
                self.forward_steps, self.backward_steps, strict=True
            ):
                forward, backward = forward_step(metrics, forward), backward_step(metrics, backward)
            assert forward is not None and backward is not None
            newer, older = point_count**self.position, point_count ** (memory - 1 - self.position)
            states = (forward + backward).reshape(-1, channels, newer, point_count, older)
            return states.amax((2, 4)).flatten(1)

        def freeze_tables(self) -> None:
            super().freeze_tables()
            self.metrics.requires_grad_(False)

        def initialize_weights(self, train: SymbolDataset) -> None:
            """Start from minimum-MSE channel shortening, and the statistics of each branch."""
            length = self._fit_filter(train, keeps_metrics=False)
            self.notes.append(
                f"The trellis has {state_count} states and {passes} passes in each direction, "
                f"after a filter of {length} symbol(s)."
                + f" Soft decisions cancel a tail of {tail_symbols} symbols."
                * bool(tail_symbols)
            )

        def refit_weights(self, train: SymbolDataset) -> None:
            if not tail_symbols:  # fitting the cancellation would change its tables
                self._fit_filter(train, keeps_metrics=True)

        @torch.no_grad()
        def _fit_filter(self, train: SymbolDataset, *, keeps_metrics: bool) -> int:
            """With `keeps_metrics`, the target is the means of the branches. Returns the length."""
            rows, target = train.index[:MAX_FIT_SYMBOLS], train.target[:MAX_FIT_SYMBOLS]
            record = slice(int(rows[-1]) + 2 * MAX_TAPS)
            sent = train.received[record].index_copy(0, rows, target).cpu().numpy()
            source, length, skews = train.received[record], taps, (0,) * channels
            if tail_symbols:
                error = self.cancellation.fit_symbols(source, rows, target)
                source = torch.cat([source, error.roll(tail_delay, 0)], 1)
            elif signal.samples and train.samples is not None:
                source = train.samples[record]
                length, skews = signal.samples.filter_symbols, signal.samples.skews
            inputs, index = source.cpu().numpy(), rows.cpu().numpy()
            filters = []
            for channel, skew in enumerate(skews):
                rail, fitted_memory = sent[:, channel], memory
                if keeps_metrics:
                    labels = constellation.decide_indices(rail[:, None])[:, 0]
                    # The newest symbol is the top digit of a branch.
                    branches = np.convolve(labels, point_count ** np.arange(memory, -1, -1))
                    means = self.metrics.means[channel].detach().cpu().numpy()
                    rail, fitted_memory = means[branches[: len(rail)]], 0
                problem = ShorteningProblem(
                    inputs, rail, index, index[:1], length, fitted_memory, skew
                )
                solution = problem.solve_length(length, fitted_memory)
                if not keeps_metrics:
                    self._set_branches(channel, problem.fit_branches(solution, constellation))
                filters.append(solution.filter)
            weights = np.concatenate([each.taps for each in filters], 2)
            bias = np.concatenate([each.bias for each in filters])
            if self.linear_filter and is_filter_shared:
                self.linear_filter.set_taps(Filter(weights, bias, np.array(skews)))
            else:
                assert self.shortening.bias is not None
                self.shortening.weight.copy_(torch.tensor(weights).flip(0).view(-1, channels, 1))
                self.shortening.bias.copy_(torch.tensor(bias))
            return length

        def _set_branches(self, channel: int, branches: Branches) -> None:
            variances = branches.variances.clip((MIN_DEVIATION * constellation.min_distance) ** 2)
            offsets = np.log(variances) / 2 + np.repeat(branches.costs, state_count)
            for parameter, values in (
                (self.metrics.means, branches.means),
                (self.metrics.log_scales, -np.log(2 * variances) / 2 / SHAPE_RATE_FACTOR),
                (self.metrics.offsets, (offsets - offsets.mean()) / SHAPE_RATE_FACTOR),
            ):
                parameter[channel] = torch.tensor(values).to(parameter)

    return Trellis()
