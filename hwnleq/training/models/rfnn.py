"""The real-valued fully connected network on perturbation triplets."""

from typing import ClassVar, Literal

from pydantic import Field

from hwnleq.errors import InputError
from hwnleq.signals.signature import SignalFormat
from hwnleq.training import schema


class RfnnSettings(schema.TripletNetworkSettings):
    """A real network on the triplets nearest a symbol."""

    paper_defaults: ClassVar = schema.TripletNetworkSettings.paper_defaults | {"epochs": 5}
    is_complex: ClassVar[bool] = False

    name: Literal["rfnn"] = "rfnn"
    k: int = Field(80, ge=1, le=160)
    """K: the triplets are those with abs(m) + abs(n) <= K and abs(m n) < K."""
    components: int = Field(0, ge=0)
    """Principal components that the first layer sees, at most all; 0 for the triplets."""
    hidden: schema.Hidden = Field([64, 128])
    """Units of each hidden layer."""
    activation: Literal["celu", "crelu", "cleakyrelu", "ctanh", "csigmoid"] = "celu"
    """ELU, ReLU, leaky ReLU, tanh or sigmoid; on each part of a complex value."""
    dropout: schema.Fraction = 0.01
    """The fraction of the triplets that each training step drops."""
    triplets: schema.Units = 256

    @property
    def span_symbols(self) -> int:
        return 2 * self.k + 1


def build_model(settings: RfnnSettings, signal: SignalFormat) -> schema.TorchModel:
    from hwnleq.training.layers.triplet_sets import list_nearest_triplets
    from hwnleq.training.triplet_correction import TripletCorrection
    from hwnleq.training.triplet_network import ComplexNetwork, RealNetwork, create_network

    if settings.is_complex and signal.rail_count != 2:
        raise InputError(
            f'The {settings.name} model needs I and Q, but this signal is real. Use `model="rfnn"`.'
        )
    if settings.variant == "paper":
        return (ComplexNetwork if settings.is_complex else RealNetwork)(settings, signal)
    rails = 1 if settings.is_complex else signal.rail_count
    model = TripletCorrection(
        settings,
        signal,
        list_nearest_triplets(settings.k),
        lambda count, source: create_network(settings, count * rails, rails, source),
        dropout=settings.dropout,
    )
    model.restructuring = "merged PCA" if settings.components else ""
    return model
