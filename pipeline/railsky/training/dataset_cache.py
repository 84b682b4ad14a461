"""Decodes and renders the training images once, into files that are memory-mapped or copied to the GPU."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from rich.progress import Progress
from torch import Tensor

from railsky import __version__
from railsky.core.arrays import ByteArray
from railsky.core.files import write_atomically
from railsky.core.hashing import compute_file_fingerprint, compute_fingerprint
from railsky.training.data.layers import CLEAR, KNOWN, RGB, Crop, find_sky_circle, load_layers
from railsky.training.data.samples import Sample
from railsky.training.data.sources import Source, select_sources
from railsky.training.recipe import TrainingDatasetSpec, TrainingRecipe

_CROPS: dict[str, Crop] = {"street": "none", "fisheye": "lens", "open-sky": "sky"}
_MIN_SKY_RADIUS = 0.24  # of the image width; a smaller circle of sky is too blurred as a background
_TEXTURE_COUNT, _TEXTURE_PX = 2048, 128


def compute_key(*parts: object) -> str:
    """Hash the package version and built-in values, for the name of a cache file."""
    return compute_fingerprint(__version__, *parts)


def hash_files(paths: Sequence[Path]) -> str:
    """Hash the content of files."""
    return compute_fingerprint(*map(compute_file_fingerprint, paths))


@dataclass(frozen=True)
class DatasetCache:
    directory: Path
    device: torch.device
    progress: Progress

    def load_sources(
        self, recipe: TrainingRecipe, samples: Mapping[TrainingDatasetSpec, Sequence[Sample]]
    ) -> list[Source]:
        """Return a source for each data set with samples; to compose, also textures and rendered scenes."""
        # Composition magnifies and resamples, so its input is larger than its output.
        size_px = (min(recipe.size_px[1] * 7 // 5, 512),) * 2 if recipe.compose else recipe.size_px
        sources = []
        for spec, selected in samples.items():
            if spec.kind == "open-sky":
                selected = [sample for sample in selected if _has_open_sky(sample)]
            if selected:
                crop = _CROPS[spec.kind] if recipe.compose or recipe.view == "disc" else "none"
                sources.append(self._load_photographs(spec, selected, size_px, crop))
        if recipe.compose:
            sources.append(self._load_textures(select_sources(sources, "fisheye", "street")))
        if recipe.rendered:
            from railsky.training.rendering.renderer import VIEW_COUNT, SceneRenderer  # numba is slow to import

            renderer = SceneRenderer(size_px[0], sources, recipe.seed)
            scene_count = -(-recipe.rendered.count // VIEW_COUNT)
            key = compute_key(recipe.seed, scene_count, [source.key for source in sources])
            layers = self._load_array(key, scene_count, renderer.render_views, "Rendering")
            sources.append(Source(layers, "fisheye", recipe.rendered.share, key))
            layers = self._load_array(f"{key}-skies", -(-scene_count // 2), renderer.render_sky, "Rendering skies")
            sources.append(Source(layers, "open-sky", 0.3, key))
        byte_count = sum(source.layers.numel() for source in sources)
        if self.device.type == "cuda" and byte_count < torch.cuda.mem_get_info(self.device)[0] / 2:
            return [replace(source, layers=source.layers.to(self.device)) for source in sources]
        return sources

    def map_jobs[Job, Result](self, run: Callable[[Job], Result], jobs: Sequence[Job], title: str) -> Iterator[Result]:
        """Run `jobs` on a thread pool with a progress bar, and yield their results in order."""
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            yield from self.progress.track(pool.map(run, jobs), len(jobs), description=title)

    def _load_photographs(
        self, spec: TrainingDatasetSpec, samples: Sequence[Sample], size_px: tuple[int, int], crop: Crop
    ) -> Source:
        key = compute_key(hash_files([path for x in samples for path in (x.image, x.mask)]), size_px, crop, spec.coarse)
        layers = self._load_array(
            key, len(samples), lambda index: load_layers(samples[index], size_px, crop, spec.coarse)[None], spec.folder
        )
        return Source(layers, spec.kind, spec.share, key)

    def _load_textures(self, photographs: Sequence[Source]) -> Source:
        key = compute_key("textures", [source.key for source in photographs])
        images = [layers for source in photographs for layers in source.layers.numpy()]
        count = min(_TEXTURE_COUNT, 8 * len(images))
        layers = self._load_array(key, count, lambda seed: _sample_texture(images, seed)[None], "Textures")
        return Source(layers, "texture", 1, key)

    def _load_array(self, key: str, job_count: int, run_job: Callable[[int], ByteArray], title: str) -> Tensor:
        """Concatenate the equally shaped results of `run_job` along their first axis, unless `key` is cached."""
        path = self.directory / f"{key}.npy"
        if not path.is_file():
            with write_atomically(path) as scratch, scratch.open("wb") as stream:
                for part in self.map_jobs(run_job, range(job_count), title):
                    if not stream.tell():
                        shape = (job_count * len(part), *part.shape[1:])
                        header = {"descr": "|u1", "fortran_order": False, "shape": shape}
                        np.lib.format.write_array_header_1_0(stream, header)
                    stream.write(np.ascontiguousarray(part).data)
        return torch.from_numpy(np.load(path, mmap_mode="c"))


def _has_open_sky(sample: Sample) -> bool:
    mask = sample.read_mask(sample.mask)
    return find_sky_circle(mask).radius_px >= _MIN_SKY_RADIUS * min(mask.shape)


def _sample_texture(images: Sequence[ByteArray], seed: int) -> ByteArray:
    """Return a square patch (3, _TEXTURE_PX, _TEXTURE_PX) that shows only obstacles; grey if none is found."""
    rng, side_px = np.random.default_rng(seed), images[0].shape[-1]
    patch_px = max(int(side_px * np.exp(rng.uniform(-2.3, -0.8))), 2)
    for _ in range(100):
        top, left = rng.integers(side_px - patch_px, size=2)
        patch = images[int(rng.integers(len(images)))][:, top : top + patch_px, left : left + patch_px]
        if patch[CLEAR].mean() < 2 and patch[KNOWN].min() > 0 and patch[RGB].mean() > 20:
            rgb = torch.tensor(patch[None, RGB])
            return torch.nn.functional.interpolate(rgb, _TEXTURE_PX, mode="bilinear", antialias=True)[0].numpy()
    return np.full((3, _TEXTURE_PX, _TEXTURE_PX), 128, np.uint8)
