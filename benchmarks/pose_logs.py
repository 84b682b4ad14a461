"""Measure the CPU time to read a 200 Hz pose log in several formats: python benchmarks/pose_logs.py [HOURS]"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from railsky.config.pose import PoseConfig
from railsky.readers.pose.files import read_pose

FORMATS = ("GPS week", "ISO times", "decimal commas", "column text", "projected", "SBET")


def write_log(path: Path, log_format: str, row_count: int) -> dict[str, Any]:
    """Write a synthetic log and return the [pose] settings that it needs."""
    row = np.arange(row_count)
    oscillation = np.round(3 * np.sin(row / 300), 4)
    times = {"gps_week": np.full(row_count, 2111), "gps_seconds": np.round(382_518 + row / 200, 3)}
    position = {"latitude": np.round(50 + row * 5.123e-7, 9), "longitude": np.round(4 + row * 3.217e-7, 9)}
    other_columns = {
        "height": np.round(80 + oscillation, 3),
        "roll": oscillation,
        "pitch": oscillation / 2,
        "heading": np.round(20 + oscillation, 4),
    }
    settings: dict[str, Any] = {}
    if log_format == "SBET":
        records = np.zeros((row_count, 17))
        records[:, 0] = times["gps_seconds"]
        records[:, [1, 2, 9]] = np.radians([*position.values(), other_columns["heading"]]).T
        records.tofile(path)
        return {"time_scale": "gps", "gps_week": 2111}
    if log_format == "ISO times":
        times = {"utc": np.datetime64("2020-06-25T10:00:00.000") + row * 5}
    if log_format == "projected":
        position = {"easting": np.round(1e5 + row * 0.011, 3), "northing": np.round(1e5 + row * 0.012, 3)}
        settings = {"crs": "EPSG:31370", "heading_north": "grid"}
    texts = {name: pa.array(values).cast(pa.string()) for name, values in (times | position | other_columns).items()}
    if log_format == "decimal commas":
        texts = {name: pc.replace_substring(cells, ".", ",") for name, cells in texts.items()}
    if log_format == "column text":
        texts = {"all": pc.binary_join_element_wise(*(pc.ascii_lpad(cells, 14) for cells in texts.values()), " ")}
    separator = {"decimal commas": ";", "column text": "|"}.get(log_format, ",")
    with path.open("wb") as stream:
        stream.write(separator.replace("|", " ").join(times | position | other_columns).encode() + b"\n")
        options = csv.WriteOptions(include_header=False, delimiter=separator, quoting_style="none")
        csv.write_csv(pa.table(texts), stream, options)
    return settings


def main() -> None:
    row_count = round(float(sys.argv[1] if len(sys.argv) > 1 else 10) * 3600 * 200)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "pose"
        for log_format in FORMATS:
            table = PoseConfig(file=path, **write_log(path, log_format, row_count))
            start_s = time.process_time()
            read_count = len(read_pose(table).time_gps_s)
            cpu_s = time.process_time() - start_s
            print(
                f"{log_format:15} {path.stat().st_size / 1e6:6.0f} MB {read_count:10,} rows {cpu_s:5.1f} s", flush=True
            )


if __name__ == "__main__":
    main()
