"""The quality of a stored floating-point model."""

from pathlib import Path

from hwnleq.dsp.receiver_state import Received
from hwnleq.signals.metrics import Quality
from hwnleq.training import checkpoint
from hwnleq.training.dataset import SymbolDataset
from hwnleq.training.trainer import Trainer


def score_checkpoint(directory: Path, received: Received) -> Quality:
    """Score the weights in `directory` on the test rows of `received`."""
    model, settings = checkpoint.load_checkpoint(directory / checkpoint.WEIGHTS_FILE)
    test = SymbolDataset.from_received(received, received.split.test, "cpu")
    return Trainer(model, settings, test, test, 0).evaluate_split(test, is_reported=True)[1]
