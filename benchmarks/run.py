"""`make bench [BENCH="surveys replay"]`: the measurements in docs/performance.md. Leave the machine otherwise idle."""

import subprocess
import sys
from pathlib import Path

BENCHMARKS = (
    "surveys",
    "panoramas",
    "replay",
    "network",
    "commands",
    "segmentation",
    "pose_logs",
    "track",
    "outputs",
    "validation",
)

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
        sys.exit(f"Unknown benchmark: {', '.join(unknown)}. Choose from: {' '.join(BENCHMARKS)}.")
    for name in sys.argv[1:] or BENCHMARKS:
        print(f"\n{name}", flush=True)
        subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")], check=True)
