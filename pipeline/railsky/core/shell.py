"""Quoting of commands that users copy into a shell."""

import re
import shlex
import sys
from collections.abc import Sequence


def quote_argument(argument: str) -> str:
    """Quote for a POSIX shell or, on Windows, for PowerShell, in a form that cmd.exe also reads where there is one."""
    if sys.platform != "win32":
        return shlex.quote(argument)
    # PowerShell would parse a word that starts with a digit, such as 1e3 or 2kb, as a number.
    if re.fullmatch(r"(?!\.?\d)[\w.\\/:-]+", argument, re.ASCII):
        return argument
    if not re.search(r'["“”„$`%!]|\\$', argument):
        return f'"{argument}"'
    return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", argument) + "'"  # noqa: RUF001 - all delimit PowerShell strings


def format_command(arguments: Sequence[str]) -> str:
    """Join a program and its arguments into a command line for this platform."""
    command = " ".join(map(quote_argument, arguments))
    # Without the call operator, PowerShell evaluates a quoted program path as a string.
    return f"& {command}" if sys.platform == "win32" and command[0] in "'\"" else command
