"""Behaviour without the optional dependencies, and the install commands that are printed."""

import json
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from distributed import LocalCluster
from PIL import Image

from railsky import InputError
from railsky.config.cluster import read_cluster_file
from railsky.config.recipe import load_recipe
from railsky.core import extras
from railsky.execution import clusters, slurm
from railsky.masking.imagery.source import select_model_card

ROOT = Path(__file__).parents[2]
OPTIONAL_MODULES = ["torch", "torchvision", "timm", "segmentation_models_pytorch", "onnx", "onnxscript"]


def run_without_extras(*arguments):
    code = (
        f"import sys; sys.modules |= dict.fromkeys({OPTIONAL_MODULES}); from railsky.cli.commands import main; main()"
    )
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)


def test_train_without_its_extra_prints_the_install_command():
    result = run_without_extras("train", "default")
    command = shlex.split(result.stderr.splitlines()[-1])
    assert result.returncode == 2
    assert sys.executable in command
    assert command[-2:] == ["--editable", f"{ROOT}[train]"]


def test_segment_and_evaluate_need_no_extra(tmp_path):
    mask = np.zeros((48, 64), np.uint8)
    mask[:24] = 255
    rgb = np.where(mask[..., None], (130, 180, 250), (70, 60, 50)).astype(np.uint8)
    for directory, pixels in (("images", rgb), ("masks", mask)):
        (tmp_path / directory).mkdir()
        Image.fromarray(pixels).save(tmp_path / directory / "a.png")
    for arguments in (("segment", tmp_path / "images/a.png", "--crf"), ("evaluate", tmp_path)):
        result = run_without_extras(*arguments, "--out", tmp_path / arguments[0])
        assert result.returncode == 0, result.stderr
        assert list((tmp_path / arguments[0]).iterdir())


@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        (
            {"url": "https://example.org/railsky.git", "vcs_info": {"vcs": "git", "commit_id": "abc123"}},
            ["railsky[gpu] @ git+https://example.org/railsky.git@abc123"],
        ),
        ({"url": ROOT.as_uri(), "dir_info": {}}, [f"railsky[gpu] @ {ROOT.as_uri()}"]),
        ({"url": "https://example.org/r.whl", "archive_info": {}}, ["railsky[gpu] @ https://example.org/r.whl"]),
        ({"url": (ROOT / "deleted.whl").as_uri(), "archive_info": {}}, ["torch>=2"]),
        (None, ["torch>=2"]),
    ],
)
def test_install_command_names_the_source_of_the_installation(tmp_path, monkeypatch, origin, expected):
    metadata = tmp_path / "railsky-1.dist-info"
    metadata.mkdir()
    requirements = ["numpy", "torch>=2; extra == 'gpu'", "onnx; extra == 'train'"]
    (metadata / "METADATA").write_text("Name: railsky\n" + "".join(f"Requires-Dist: {r}\n" for r in requirements))
    if origin:
        (metadata / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(extras, "PACKAGE_DIRECTORY", tmp_path / "railsky")
    monkeypatch.setitem(sys.modules, "pip", None)
    command = shlex.split(extras.format_install_command("gpu"))
    assert command == ["uv", "pip", "install", "--python", sys.executable, *expected]


def test_torch_recipe_and_slurm_gpu_jobs_are_rejected_without_torch(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    recipe = load_recipe("paper")
    recipe = recipe.model_copy(update={"segmentation": recipe.segmentation.model_copy(update={"model": "default"})})
    with pytest.raises(InputError, match=r"(?s)paper.*missing: torch.*\[gpu\]"):
        select_model_card(SimpleNamespace(video=[SimpleNamespace(content="camera")]), recipe)
    with (
        pytest.raises(InputError, match="missing: torch"),
        slurm.start_slurm_cluster(read_cluster_file("slurm"), tmp_path),
    ):
        pass


@pytest.fixture
def nvidia_driver(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: mock'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.usefixtures("nvidia_driver")
def test_gpu_without_torch_is_reported_unless_hidden(monkeypatch, recwarn):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.warns(UserWarning, match=r"(?s)runs on the CPU.*\[gpu\]"):
        assert clusters.find_visible_gpus() == []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert (clusters.find_visible_gpus(), list(recwarn)) == ([], [])


@pytest.mark.usefixtures("nvidia_driver")
@pytest.mark.parametrize(("cuda_version", "message"), [(None, "built without CUDA"), ("13.0", "supports CUDA 13.0")])
def test_gpu_that_torch_cannot_use_is_reported(monkeypatch, cuda_version, message):
    cuda, version = SimpleNamespace(is_available=lambda: False), SimpleNamespace(cuda=cuda_version)
    torch = SimpleNamespace(__spec__=object(), __version__="2", cuda=cuda, version=version)
    monkeypatch.setitem(sys.modules, "torch", torch)
    with pytest.warns(UserWarning, match=message):
        assert clusters.find_visible_gpus() == []


def test_scheduler_worker_with_a_gpu_resource_but_no_torch_is_rejected(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    options = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "resources": {"GPU": 1}}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **options) as cluster,
        clusters.connect_to_scheduler(cluster.scheduler_address) as runner,
    ):
        assert list(runner.run(lambda task, _: task, [1])) == [(1, 1)]
        with pytest.raises(InputError, match=r"(?s)worker tcp://127.0.0.1.*missing: torch.*\[gpu\]"):
            list(runner.run_pairs(print, print, [(1, 1)]))
