"""Time and size of survey.gpkg and report.html, and the report's time to interactive, on synthetic surveys.

Usage: python benchmarks/outputs.py [KILOMETRES...]
"""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import sync_playwright

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from output_samples import build_sample_survey, create_evidence_builder
from railsky.outputs.casting import cast_to_schema
from railsky.outputs.files import REPORT
from railsky.outputs.geopackage.io import GEOPACKAGE, write_geopackage
from railsky.outputs.report.page import build_report_layout, render_report


def measure_cpu_s(function: Callable[[], object]) -> float:
    start_s = time.process_time()
    function()
    return time.process_time() - start_s


def measure_time_to_interactive_s(report: Path, chromium: str) -> tuple[float, float]:
    """Return the wall time and main-thread CPU time from opening `report` to the repaint after a click."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_context(offline=True).new_page()
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})
        start_s = time.perf_counter()
        page.goto(report.as_uri())
        page.click("#strip")
        page.evaluate("new Promise(resolve => requestAnimationFrame(() => setTimeout(resolve)))")
        elapsed_s = time.perf_counter() - start_s
        metrics = {metric["name"]: metric["value"] for metric in session.send("Performance.getMetrics")["metrics"]}
        return elapsed_s, metrics["ThreadTime"]


def measure_outputs(length_km: int, directory: Path) -> str:
    survey = cast_to_schema(build_sample_survey(directory, length_m=length_km * 1000, track="7"))
    geopackage, report, build_evidence = directory / GEOPACKAGE, directory / REPORT, create_evidence_builder(survey)

    def write_report() -> None:
        layout = build_report_layout(survey)
        report.write_text(render_report(survey, layout, map(build_evidence, layout.evidence_indices)), encoding="utf-8")

    geopackage_s = measure_cpu_s(lambda: write_geopackage(survey, geopackage))
    report_s = measure_cpu_s(write_report)
    line = (
        f"{length_km} km: GeoPackage {geopackage_s:.1f} CPU s, {geopackage.stat().st_size / 1e6:.1f} MB; "
        f"report {report_s:.1f} CPU s, {report.stat().st_size / 1e6:.1f} MB"
    )
    if chromium := shutil.which("chromium"):
        line += ", interactive after {:.1f} s ({:.1f} CPU s)".format(*measure_time_to_interactive_s(report, chromium))
    return line


if __name__ == "__main__":
    for length_km in map(int, sys.argv[1:] or (2, 100, 1000)):
        with tempfile.TemporaryDirectory() as directory:
            print(measure_outputs(length_km, Path(directory)), flush=True)
