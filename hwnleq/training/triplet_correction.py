"""The correction variant of every triplet network."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn

from hwnleq.signals.signature import SignalFormat
from hwnleq.training.dataset import SymbolDataset
from hwnleq.training.equalizer import NETWORK_NAME, Regressor
from hwnleq.training.layers.dense import DenseLayer
from hwnleq.training.layers.named_module import map_names
from hwnleq.training.layers.quantizer import FakeQuantizer
from hwnleq.training.layers.sequential import LayerStack
from hwnleq.training.layers.triplets import TripletFeatures
from hwnleq.training.least_squares import accumulate_moments, rank_terms, solve_ridge
from hwnleq.training.schema import TripletNetworkSettings
from hwnleq.training.triplet_network import drop_features, fit_principal_components

CORRECTION_GAIN = 2.0**-4  # scales the weights to a size that suits the hidden layers' rate
MAX_RANKED_TRIPLETS = 512  # ranking is quadratic in time, so more are screened by correlation


class TripletCorrection(Regressor):
    """X[0] + gain (center X[0] + linear . triplets + network(triplets, X[0])), for each channel.

    `center` and `linear` start from least squares on triplets selected from `candidates`.
    `create_network` takes the number of inputs, each with all its rails, and their quantizer.
    With `needs_full_map` the network instead sees all candidates, in order, and not X[0].
    """

    stored_names = map_names("center", "linear")
    run_symbols = 32
    network: LayerStack | None
    triplet_indices: Tensor  # rows of (m, n)

    def __init__(
        self,
        settings: TripletNetworkSettings,
        signal: SignalFormat,
        candidates: Sequence[tuple[int, int]],
        create_network: Callable[[int, FakeQuantizer], LayerStack],
        *,
        needs_full_map: bool = False,
        dropout: float = 0,
    ) -> None:
        super().__init__(settings, signal)
        self.candidates, self.needs_full_map = torch.tensor(candidates), needs_full_map
        self.max_triplets, self.dropout = min(settings.triplets, len(candidates)), dropout
        count = len(candidates) if needs_full_map else self.max_triplets
        self.features = TripletFeatures(candidates, signal, settings.activation_bits)
        self.register_buffer("triplet_indices", self.candidates)
        self._set_triplets(self.candidates[:count])
        options = {"complex_valued": signal.rail_count == 2, "bias": False}
        self.center = DenseLayer("center", 1, 1, self.input_quantizer, settings, **options)
        self.linear = DenseLayer("linear", count, 1, self.features.quantizer, settings, **options)
        self.network = create_network(count + (not needs_full_map), self.features.quantizer)
        nn.init.zeros_(self.network.dense_layers[-1].weight)

    def compute_estimate(self, symbols: Tensor) -> Tensor:
        center, triplets = self._compute_terms(symbols)
        correction = self.center(center) + self.linear(triplets)
        if self.network is not None:
            inputs = self._join_network_inputs(center, triplets)
            correction = correction + self.network(
                drop_features(inputs, self.dropout * self.training)
            )
        return (center + correction * CORRECTION_GAIN).flatten(1)

    @torch.no_grad()
    def initialize_weights(self, train: SymbolDataset) -> None:
        """Select the triplets, and solve for the linear path."""
        assert self.network is not None
        self._set_triplets(self.candidates)
        if len(self.candidates) > (limit := max(MAX_RANKED_TRIPLETS, self.max_triplets)):
            self._screen_triplets(train, limit)
        moments = accumulate_moments(self._iterate_regression_rows(train)).cpu()
        row_count = len(train) * self.signal.channel_count
        ranking, significant_count = rank_terms(moments, self.max_triplets + 1, row_count)
        terms = ranking[: max(significant_count, 2)]
        solution = solve_ridge(moments[[*terms, -1]][:, [*terms, -1]], len(terms))
        solution = torch.view_as_real(solution) if solution.is_complex() else solution[..., None]
        self.least_squares_weights = (solution / CORRECTION_GAIN).to(self.linear.weight)
        rows = [term - 1 for term in ranking[1:]]  # term 0 is the center symbol
        self.least_squares_triplets = self.triplet_indices[rows[: len(terms) - 1]]
        if self.needs_full_map:
            self._set_triplets(self.candidates)
        else:
            self._set_triplets(self.triplet_indices[rows])
        self._load_least_squares()
        fit_principal_components(
            self, train, lambda block: self._join_network_inputs(*self._compute_terms(block))
        )

    @torch.no_grad()
    def remove_network(self) -> None:
        """Return to the least-squares solution, without hidden layers and unused triplets."""
        self.network = None
        self._set_triplets(self.least_squares_triplets)
        self._load_least_squares()

    @torch.no_grad()
    def remove_unused_triplets(self) -> None:
        """Shrink the front end to the triplets that an unpruned weight reads."""
        if self.needs_full_map and self.network is not None:
            return
        count, is_used = len(self.triplet_indices), self.linear.mask.flatten() > 0
        layers = {self.linear: count}  # with their input counts
        if self.network is not None:
            layers[first := self.network.dense_layers[0]] = count + 1  # X[0] is the last input
            is_used |= first.mask.view(count + 1, -1)[:count].any(1)
        is_used[0] |= not is_used.any()  # the front end cannot be empty
        self._set_triplets(self.triplet_indices[is_used])
        is_kept = torch.cat([is_used, is_used.new_ones(1)])
        for layer, input_count in layers.items():
            rows = is_kept[:input_count].repeat_interleave(len(layer.weight) // input_count)
            layer.weight, layer.mask = nn.Parameter(layer.weight[rows]), layer.mask[rows]

    def restore_structure(self, state: Mapping[str, Tensor]) -> None:
        self._set_triplets(state["triplet_indices"])
        if not any(name.startswith(f"{NETWORK_NAME}.") for name in state):
            self.network = None

    def describe_pruned_model(self) -> str:
        count, total = int(self.linear.mask.sum()), len(self.candidates)
        if self.network is None:
            return (
                f"Pruning left a linear function of {count} of the {total:,} triplets and of the "
                "center symbol, which is first-order perturbation. The hidden layers were removed: "
                "they gave no significant gain over it on validation data."
            )
        units = "-".join(
            str(int(each.mask.any(0).sum())) for each in self.network.dense_layers[:-1]
        )
        return (
            f"Pruning left {units} hidden units on {len(self.triplet_indices)} of the {total:,} "
            "triplets, added to a linear function of those triplets and of the center symbol."
        )

    def _set_triplets(self, indices: Tensor) -> None:
        """Rebuild the front end, so that it computes only the triplets `indices`."""
        device = self.triplet_indices.device
        self.triplet_indices = indices.to(device)
        self.features.set_indices([(m, n) for m, n in indices.tolist()])
        self.features.to(device)
        self.set_timing(self.features.memory, self.features.delay)

    def _load_least_squares(self) -> None:
        """Give each current triplet its least-squares weight, which is zero if it has none."""
        matches = (self.triplet_indices[:, None] == self.least_squares_triplets).all(2)
        center, weights = self.least_squares_weights[:1], self.least_squares_weights[1:]
        self.center.weight.copy_(center)
        self.linear.weight = nn.Parameter(torch.tensordot(matches.to(weights), weights, 1))
        self.linear.mask = torch.ones_like(self.linear.weight[..., :1])

    def _screen_triplets(self, train: SymbolDataset, count: int) -> None:
        """Keep the `count` triplets that correlate most with the linear receiver's error."""
        correlations = sum(
            rows[:, -1].conj() @ rows[:, 1:-1] for rows in self._iterate_regression_rows(train)
        )
        assert isinstance(correlations, Tensor)
        self._set_triplets(self.triplet_indices[correlations.abs().topk(count).indices])

    def _iterate_regression_rows(self, train: SymbolDataset) -> Iterator[Tensor]:
        """Yield blocks with one row of (center, triplets..., error) per symbol and channel."""
        rails = self.signal.rail_count
        for rows, terms in train.map_blocks(self, lambda x: torch.cat(self._compute_terms(x), 2)):
            error = train.target[rows].unflatten(1, (-1, rails)) - terms[..., :rails]
            values = torch.cat([terms, error], 2).flatten(0, 1)
            yield torch.view_as_complex(values.unflatten(1, (-1, 2))) if rails == 2 else values

    def _compute_terms(self, symbols: Tensor) -> tuple[Tensor, Tensor]:
        shape = (-1, self.signal.channel_count, self.signal.rail_count)
        return self.center_tap(symbols).reshape(shape), self.features(symbols)

    def _join_network_inputs(self, center: Tensor, triplets: Tensor) -> Tensor:
        if self.needs_full_map:
            return triplets
        return torch.cat([triplets, self.features.quantizer(center)], 2)
