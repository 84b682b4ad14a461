"""A model in torch: in half precision on a GPU, in single precision on a CPU."""

import threading

import torch
from torch import Tensor

from railsky.core.arrays import ByteArray, FloatArray
from railsky.segmentation.model_file import ModelCard
from railsky.segmentation.models.sky_network import load_network

_THREAD_COUNT_LOCK = threading.Lock()  # torch's thread count is process-wide


class TorchEngine:
    def __init__(self, card: ModelCard, device: str, threads: int) -> None:
        self.device, self._threads = torch.device(device), threads
        self._on_cpu = self.device.type == "cpu"
        self._network = load_network(card).to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if not self._on_cpu:
            self._network.half()

    @torch.inference_mode()
    def predict_on_device(self, rgb: Tensor) -> Tensor:
        """Return the sky probability (B, h, w) of uint8 images (B, h, w, 3) that are already on the device."""
        if not self._on_cpu:
            return self._network(rgb)
        with _THREAD_COUNT_LOCK:
            previous_threads = torch.get_num_threads()
            torch.set_num_threads(self._threads)
            try:  # One image at a time: kernels are selected by batch size, and results must not depend on it.
                return torch.cat([self._network(image) for image in rgb.split(1)])
            finally:
                torch.set_num_threads(previous_threads)

    def __call__(self, rgb: ByteArray) -> FloatArray:
        return self.predict_on_device(torch.tensor(rgb, device=self.device)).cpu().numpy()
