"""Remakes report.png and qgis.png from a survey. Needs Debian's chromium and python3-qgis.

Usage: python docs/images/remake.py SURVEY_DIRECTORY
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

HERE = Path(__file__).parent


def capture_report(report: Path, image_path: Path) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1320, "height": 900})
        page.goto(report.resolve().as_uri())
        # The command names the directory in full, which is of no use on the reader's machine.
        page.locator("#command").evaluate(r"c => c.textContent = c.textContent.replace(/\/.*(?=outputs\/)/, '')")
        height = page.evaluate("document.getElementById('explore').getBoundingClientRect().bottom") + 16
        page.screenshot(path=image_path, full_page=True, clip={"x": 0, "y": 0, "width": 1320, "height": height})


def render_qgis_map(geopackage: Path, image_path: Path) -> None:
    command = ["/usr/bin/python3", "-I", HERE / "qgis_map.py", geopackage, image_path]
    subprocess.run(command, check=True, env=os.environ | {"QT_QPA_PLATFORM": "offscreen"})


if __name__ == "__main__":
    capture_report(Path(sys.argv[1], "report.html"), HERE / "report.png")
    render_qgis_map(Path(sys.argv[1], "survey.gpkg"), HERE / "qgis.png")
    for path in (HERE / "report.png", HERE / "qgis.png"):
        image = Image.open(path).convert("RGB")
        image.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2, dither=Image.Dither.NONE).save(path, optimize=True)
