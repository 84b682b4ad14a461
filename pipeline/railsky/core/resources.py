"""The hardware that one task may use."""

from dataclasses import dataclass


@dataclass(frozen=True)
class WorkerResources:
    """Whether a task may use its worker's GPU, and how many threads it may start."""

    gpu: bool = False
    thread_count: int = 1
