"""Shell quoting, platform-specific calls, and the state that a library call leaves in its process."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from railsky.core.shell import format_command, quote_argument

UNIX_ONLY = re.compile(
    r"\bos\.(pread|pwrite|fork|nice|kill(pg)?|gete?uid|uname|sysconf|statvfs|sched_\w+|posix_\w+|O_DIRECTORY|fdatasync)\b"
    r"|\b(import|from) (fcntl|resource|pwd|grp|termios)\b|\bsignal\.(SIG(KILL|ALRM|HUP|USR\d|PIPE)|alarm)\b"
)


def test_source_has_no_unix_only_calls():
    paths = list((Path(__file__).parents[1] / "pipeline").rglob("*.py"))
    assert paths
    sources = {path: re.sub("`.*?`", "", path.read_text(encoding="utf-8")) for path in paths}
    assert {path: match[0] for path, source in sources.items() if (match := UNIX_ONLY.search(source))} == {}


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        (r"C:\surveys\line-36", r"C:\surveys\line-36"),
        (r"C:\Jo's surveys\A & B", '"C:\\Jo\'s surveys\\A & B"'),
        ("1e3", '"1e3"'),
        ("$(it's)", "'$(it''s)'"),
        ('say "x" ’', "'say \"x\" ’’'"),
    ],
)
def test_arguments_are_quoted_for_windows(monkeypatch, argument, expected):
    monkeypatch.setattr(sys, "platform", "win32")
    assert quote_argument(argument) == expected


def test_quoted_program_gets_the_powershell_call_operator(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert format_command([r"C:\My Python\python.exe", "-m", "pip"]) == r'& "C:\My Python\python.exe" -m pip'


@pytest.mark.parametrize("platform", ["linux", "darwin"])  # the second spawns its workers, as Windows does
def test_local_cluster_needs_no_main_guard_and_restores_process_state(tmp_path, platform):
    script = tmp_path / "script.py"
    script.write_text(f"""
import os, sys, types
from multiprocessing import forkserver
from railsky.execution import clusters

def get_state():
    return dict(os.environ), __spec__, list(forkserver._forkserver._preload_modules)

print("started", flush=True)
clusters.sys = types.SimpleNamespace(platform={platform!r}, modules=sys.modules)
before = get_state()
with clusters.start_local_cluster(1, False, ()) as runner:
    print(*runner.run(lambda task, _: task + 1, [1]))
assert get_state() == before, set(os.environ.items()) ^ set(before[0].items())
""")
    result = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "started\n(1, 2)\n"), result.stderr
