"""The report of a run: the results of its current stages, and any vendor's reports."""

import hashlib
from pathlib import Path

from hwnleq import progress
from hwnleq.backends.hls.linking import update_project_location
from hwnleq.config.loader import format_source_name
from hwnleq.dsp.receiver_export import format_receiver
from hwnleq.errors import CheckError
from hwnleq.ir.equivalence import Check
from hwnleq.pipeline.executor import REPORT, Run, Stage
from hwnleq.pipeline.hardware_stages import CSIM, HLS, RTL, RTL_CHECK, YOSYS, load_target
from hwnleq.pipeline.reference_stages import REFERENCE
from hwnleq.pipeline.results import StageResult
from hwnleq.pipeline.run_directory import StageRecord
from hwnleq.pipeline.training_stages import QUANTIZE, RECEIVE, TRAIN, load_received
from hwnleq.reporting.schema import Report
from hwnleq.toolchain.provenance import record_report_designs
from hwnleq.toolchain.vendor_results import collect_vendor_results


def build_report(run: Run, failure: str | None = None) -> Report:
    """Build the report from the current stages. `failure` is why the command stopped."""
    recipe, current = run.recipe, run.list_current_stages()

    def read_current[ResultT: StageResult](stage: Stage[ResultT]) -> ResultT | None:
        return run.read_result(stage) if any(each.name == stage.name for each in current) else None

    receive, reference = read_current(RECEIVE), read_current(REFERENCE)
    trained = read_current(QUANTIZE) or read_current(TRAIN)
    hls, rtl, synthesis = read_current(HLS), read_current(RTL), read_current(YOSYS)
    scored = [result for result in (receive, reference) if result]
    checked = filter(None, (reference, read_current(CSIM), read_current(RTL_CHECK)))
    checks = {name: check for result in checked for name, check in result.checks.items()}
    vendor = collect_vendor_results(run.path)
    resources = [hls.prediction.row] if hls else []
    resources += [synthesis.mapping.row] if synthesis else []
    # Vendor figures for an outdated design are outdated too.
    resources += [row for row in vendor.rows if {"hls": hls, "rtl": rtl}.get(row.design)]
    if hls:
        checks["cosim"] = _qualify_cosim(run, vendor.cosim, checks.get("csim"))
    notes = [note for result in scored for note in result.notes]
    notes += filter(None, (_format_stage_note(run, stage, current) for stage in run.stages))
    return Report(
        model=recipe.model.name if recipe.model else Path(recipe.first_source).stem,
        source=format_source_name(recipe.source),
        seed=recipe.seed,
        failure=failure or _find_stored_failure(run, current),
        quality={name: each for result in scored for name, each in result.test_quality.items()},
        validation={
            name: each for result in scored for name, each in result.validation_quality.items()
        },
        pictures={name: each for result in scored for name, each in result.diagrams.items()},
        checks=checks,
        resources=resources,
        notes=[*notes, *vendor.notes],
        link=receive.link if receive else None,
        target=load_target(run) if hls or rtl else None,
        network=reference.network if reference else None,
        training=trained.training if trained else None,
        hls=hls.hls_plan if hls else None,
        hls_prediction=hls.prediction.pair_with_report(vendor.modules) if hls else None,
        rtl=rtl.rtl_plan if rtl else None,
        mapping=synthesis.mapping if synthesis else None,
    )


def write_report(run: Run, failure: str | None = None, *, redo: bool = False) -> Report:
    """Write the report and receiver.json if their content has changed, or if `redo` is set."""
    record_report_designs(run.path)
    update_project_location(run.path / "hls")
    report = build_report(run, failure)
    contents = {"report.json": report.to_json().encode()}
    if report.link:
        contents["receiver.json"] = format_receiver(load_received(run).receiver).encode()
    record = run.read_record(REPORT)
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    is_same = record and digests.items() <= record.files.items()
    exists = all((run.path / name).is_file() for name in (*contents, "report.html"))
    if redo or not is_same or not exists:
        from hwnleq.reporting.page import render_page

        run.protect_edits(REPORT)
        with progress.show_task("Writing the report"), run.directory.create_scratch() as scratch:
            for name, content in contents.items():
                (scratch / name).write_bytes(content)
            (scratch / "report.html").write_text(render_page(report), encoding="utf-8")
            run.directory.commit_stage(
                REPORT.name, StageRecord(recipe={}, inputs={}), REPORT.outputs, scratch
            )
    return report


def _qualify_cosim(run: Run, cosim: Check, csim: Check | None) -> Check:
    """Co-simulation uses hls/tb_data, which only C-simulation compares with the reference."""
    is_verified = csim is not None and csim.status == "pass"
    is_edited = any(name.startswith("hls/tb_data/") for name in run.list_changed_files(HLS))
    if cosim.status == "pass" and is_edited and not is_verified:
        detail = "hls/tb_data was changed, and `hwnleq csim` has not compared it with model.onnx"
        return Check("not run", detail=detail)
    return cosim


def _find_stored_failure(run: Run, stages: list[Stage]) -> str | None:
    try:
        for stage in stages:
            stage.validate_result(run, run.require_result(stage))
    except CheckError as error:
        return str(error)
    return None


def _format_stage_note(run: Run, stage: Stage, current: list[Stage]) -> str | None:
    if run.read_record(stage) is None:
        return None
    if stage not in current:
        return f"The earlier result of {stage.name} is left out: its inputs or settings changed."
    sentences = []
    if edited := run.list_changed_files(stage):
        sentences.append(f"Changed by hand, and used as edited: {', '.join(edited[:5])}.")
    if run.is_generator_changed(stage) and run.find_hand_edits(stage):
        sentences.append(
            f"{stage.name}/ comes from another version of hwnleq, and is kept because it has "
            "changed or added files. The force option discards them and regenerates it."
        )
    return " ".join(sentences) or None
