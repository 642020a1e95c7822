"""The settings that the stored trials were run with, and the time that they took."""

from contextlib import suppress
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from hwnleq.config.loader import flatten_tables
from hwnleq.errors import InputError
from hwnleq.files import write_text
from hwnleq.pipeline.run_directory import FORMAT, RECEIVED, compute_file_digest
from hwnleq.studies.search.trials import TrialStore

STATE_FILE = "ledger.json"
Phase = Literal["trials", "finalists"]


class SearchState(BaseModel):
    format: int = FORMAT
    # By dotted key; "source" is the digest of the received symbols.
    settings: dict[str, Any] = Field(alias="question")
    seconds: dict[Phase, float] = {"trials": 0.0, "finalists": 0.0}

    @property
    def minutes(self) -> float:
        return sum(self.seconds.values()) / 60

    def save_file(self, store: TrialStore) -> None:
        write_text(store.directory / STATE_FILE, self.model_dump_json(indent=1, by_alias=True))


def resume_state(store: TrialStore, fixed: dict[str, Any], *, force: bool) -> SearchState:
    """The stored state if its settings are unchanged; else a new state, without trials."""
    symbols = compute_file_digest(store.link_directory / RECEIVED)
    new = SearchState(
        question=flatten_tables(store.recipe.to_tables() | {"model": fixed, "source": symbols})
    )
    new.settings.pop("capture.tx", None)  # a path, and the digest covers what it holds
    new.settings.pop("hardware.max_utilization", None)  # a limit, which changes no trial
    old = SearchState(question={"source": None})
    with suppress(FileNotFoundError, ValidationError):
        old = SearchState.model_validate_json((store.directory / STATE_FILE).read_bytes())
    # If every trial failed, start again: the cause may have been fixed.
    if not all(trial.error for trial in store.load_trials()):
        # A setting that a later release added is no change.
        keys = [*old.settings, *(key for key in new.settings if key.startswith("model."))]
        changed = [key for key in keys if old.settings.get(key) != new.settings.get(key)]
        if not changed:
            return old
        if not force:
            raise InputError(
                f"{store.directory.parent} holds a search with another {changed[-1]}. Use "
                "another `out`, or `force=True` to discard its trials."
            )
    store.delete_trials()
    new.save_file(store)
    return new
