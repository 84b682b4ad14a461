"""`railsky rate` on a line of 100 km. It needs 4 GB of disk.

To save decoding an hour of video, the store is filled with the masks of the 18 km survey, over and over.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from measuring import BENCHMARK_DIRECTORY, get_long_run, get_long_survey, measure_wall_s, print_result, time_command

import railsky
from railsky.config.run_file import read_run_file
from railsky.execution.runner import SerialRunner
from railsky.store.root import Store
from railsky.store.run import StoredRun
from railsky.workflow.mask_tasks import MaskTask, StoredMasks
from railsky.workflow.survey import SurveyRequest, run_survey

DURATION_S = 3334


class StoredMaskRunner(SerialRunner):
    def __init__(self, source_run: StoredRun) -> None:
        self._source_run = source_run

    def run_pairs(self, first: Any, second: Any, pairs: Any) -> Iterator[Any]:
        return super().run_pairs(
            first, second, ((self._reuse_stored_masks(task), rate_task) for task, rate_task in pairs)
        )

    def _reuse_stored_masks(self, task: MaskTask) -> MaskTask:
        ((rows, _),), chunk_rows = task.parts, self._source_run.chunk_rows
        first = chunk_rows[task.chunk % (len(chunk_rows) - 1)].start
        return replace(task, parts=((rows, StoredMasks(self._source_run, first + rows)),))


def main() -> None:
    run, out = get_long_run(DURATION_S), BENCHMARK_DIRECTORY / "rated"
    request = SurveyRequest([read_run_file(run)], None, None, run / "track.geojson", False, None, None)
    survey = run_survey(request, out, StoredMaskRunner(StoredRun(Store(get_long_survey(600)).list_run_groups()[0])))
    measured = time_command("rate", out)
    function_s = measure_wall_s(lambda: railsky.rate(out))
    times = f"command {measured.wall_s:.1f} s ({measured.main_gb:.2f} GB), function {function_s:.1f} s"
    print_result(f"rate, 100 km, {survey.positions['valid'].sum():,} valid positions", times, "30 s")


if __name__ == "__main__":
    main()
