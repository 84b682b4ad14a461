"""Exceptions for invalid user input."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


class InputError(Exception):
    """Invalid input: its `source` (usually a path), the `cause` and a suggested `fix`. The CLI exits with status 2."""

    def __init__(self, source: Path | str, cause: str, fix: str) -> None:
        super().__init__(source, cause, fix)
        self.source, self.cause, self.fix = source, cause, fix

    def __str__(self) -> str:
        return f"{self.source}: {self.cause}\n{self.fix}"


class InputErrorGroup(InputError):
    """Several input errors, reported together so that all can be fixed in one pass."""

    def __init__(self, errors: Sequence[InputError]) -> None:
        super().__init__(errors[0].source, errors[0].cause, errors[0].fix)
        self.errors = list(errors)
        self.args = (self.errors,)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.errors))


class ErrorCollector:
    """Collects the input errors of independent steps."""

    def __init__(self) -> None:
        self.errors: list[InputError] = []

    @contextmanager
    def collect(self) -> Iterator[None]:
        """Record an InputError raised in the `with` block instead of propagating it."""
        try:
            yield
        except InputErrorGroup as group:
            self.errors += group.errors
        except InputError as error:
            self.errors.append(error)

    def raise_if_errors(self) -> None:
        """Raise the collected errors, if any; several are raised as one group."""
        if self.errors:
            raise self.errors[0] if len(self.errors) == 1 else InputErrorGroup(self.errors)
