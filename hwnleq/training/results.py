"""Training results. The field names are keys of report.json."""

from pydantic import BaseModel

from hwnleq.signals.metrics import Quality


class Epoch(BaseModel):
    """One pass over the training symbols. The list of them is the training curve."""

    stage: str  # "float", "pruning", "fine-tuning", "fitting" or "quantized"
    train_loss: float
    validation_loss: float
    validation_ber: float | None


class PruningRound(BaseModel):
    """The state after a round; the first in the list is the unpruned network."""

    weights_left: float  # as a fraction of the unpruned network's
    weights_left_by_layer: dict[str, float]
    validation_ber: float | None
    validation_loss: float


class Training(BaseModel):
    model: str
    quality: dict[str, Quality]  # "float" and "pruned", on test symbols
    epochs: list[Epoch]
    rounds: list[PruningRound]
    # Real multiplications per symbol of one channel, counted densely as the papers do.
    unpruned_multiplications: int
    paper_multiplications: int  # removed channels are gone, zeroed weights still count
    restructuring: str  # why the exported graph's dense count differs from the paper's, if it does
    parameters: int  # real weights, without biases
    bits: dict[str, int]  # by the names that `model.bits` takes
    notes: list[str]
