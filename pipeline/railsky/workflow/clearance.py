"""The steps of `clearance`: replay the failing positions with obstacles removed, rank, and write the outputs."""

from dataclasses import replace

import numpy as np

from railsky.execution.runner import Runner
from railsky.outputs.casting import cast_to_schema
from railsky.outputs.result import Survey
from railsky.placement.clearance import rank_clearances
from railsky.store.root import Store
from railsky.track.network import Network
from railsky.workflow.rating_tasks import compute_run_clearance_deg
from railsky.workflow.survey import write_survey


def add_clearance(survey: Survey, store: Store, network: Network | None, runner: Runner) -> Survey:
    """Write the outputs of `survey` again with the `clearance` layer. The caller holds the lock of `store`."""
    positions, recipe, parts = survey.positions, survey.recipe, []
    is_failing = positions["valid"] & (positions["availability"] < recipe.segments.suitable_from)
    runner.require_files([store.path])
    for name, run in store.open_runs({run.name: run.store_group for run in survey.runs}).items():
        run.verify_arrays()
        parts.append(compute_run_clearance_deg(run, is_failing[positions["run"] == name].to_numpy(), recipe, runner))
    layer = rank_clearances(positions, np.concatenate(parts), survey.segments, network, recipe)
    return write_survey(cast_to_schema(replace(survey, clearance=layer)))
