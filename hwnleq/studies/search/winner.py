"""The end of a search: the complete run of the winner, and the output files."""

from dataclasses import replace

from hwnleq import progress
from hwnleq.errors import CheckError, InputError
from hwnleq.reporting.schema import Report
from hwnleq.studies.points import execute_point
from hwnleq.studies.search.objective import Search
from hwnleq.studies.search.report import PAGE, WINNER, write_search
from hwnleq.studies.search.trials import TrialStore


class SearchFailed(CheckError):
    """No design fits, or the winner failed a check. The output files have been written."""

    search: Search


def finish_search(search: Search, store: TrialStore, *, force: bool) -> Search:
    if all(trial.error and not trial.is_oversized for trial in search.trials):
        raise InputError(f"Every trial failed. The first error: {search.trials[0].error}")
    if search.winner:
        search = replace(search, report=(report := _run_winner(search, store, force)))
        assert search.rebuilt_winner
        if not (report.failure or search.is_within_limits(search.rebuilt_winner)):
            report.failure = "The winner's own run exceeds the limits. Search with lower `limits`."
        failure = report.failure
    else:
        fractions = [trial.compute_limit_fraction(search.limits) for trial in search.ranking]
        smallest = f": the smallest uses {min(fractions):.0%} of the limit" if fractions else ""
        failure = (
            f"No design fits{smallest}. Search longer, or use a larger `part` or a higher "
            f"`clock_mhz`. See {search.folder / PAGE}."
        )
    write_search(search)
    if failure:
        error = SearchFailed(failure)
        error.search = search
        raise error
    return search


def _run_winner(search: Search, store: TrialStore, force: bool) -> Report:
    """Copy the winner's stages from its trial, and run the remaining ones."""
    winner = search.winner
    assert winner
    progress.print_status(f"Trial {winner.number} wins. Completing its run.")
    cached_runs = [store.link_directory, store.get_path(winner)]
    recipe = store.build_recipe(winner)
    report_json, _ = execute_point(search.folder / WINNER, recipe, cached_runs, None, force)
    return Report.model_validate_json(report_json)
