"""A loaded model. On a CPU it runs in ONNX Runtime, and torch is never imported."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from railsky.core.arrays import ByteArray, FloatArray
from railsky.core.errors import InputError
from railsky.core.extras import require_extra
from railsky.segmentation.crf import refine_with_crf
from railsky.segmentation.model_file import TRAIN_ONE, ModelCard, read_graph, read_model_card

__all__ = ["ModelCard", "Segmenter", "load_segmenter", "read_model_card"]


@dataclass(frozen=True, eq=False)
class Segmenter:
    card: ModelCard
    engine: Callable[[ByteArray], FloatArray]
    crf: bool

    def predict_sky_probability(self, rgb: ByteArray) -> FloatArray:
        """Return float32 (B, h, w) for uint8 images (B, h, w, 3) of the card's size. Thread-safe."""
        probability = self.engine(rgb)
        if self.crf:
            for index, image in enumerate(rgb):
                probability[index] = refine_with_crf(image, probability[index])
        return probability


class OnnxEngine:
    def __init__(self, card: ModelCard, threads: int) -> None:
        import onnxruntime
        from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, InvalidGraph, InvalidProtobuf

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(read_graph(card), options, ["CPUExecutionProvider"])
        except (Fail, InvalidArgument, InvalidGraph, InvalidProtobuf) as error:
            raise InputError(card.path, f"holds a damaged network ({error}).", TRAIN_ONE) from error

    def __call__(self, rgb: ByteArray) -> FloatArray:
        # A batch of one fits the CPU cache, and makes each result independent of the batch.
        probability = np.empty(rgb.shape[:3], np.float32)
        for index, image in enumerate(rgb):
            result = self._session.run(None, {"rgb": np.ascontiguousarray(image[None])})[0][0]
            result.clip(0, 1, out=probability[index])  # ONNX Runtime's sigmoid can exceed 1
        return probability


def load_segmenter(
    model: str | Path = "default",
    engine: str = "auto",
    refinement: str = "model",
    device: str = "cpu",
    threads: int = 1,
) -> Segmenter:
    """Load `model`. `engine` and `refinement` are as in a recipe's [segmentation] table; `device` is a torch device."""
    card, crf = read_model_card(model), refinement == "crf"
    if engine == "auto" and device == "cpu":
        return Segmenter(card, OnnxEngine(card, threads), crf)
    require_extra("gpu", f"segmentation with engine={engine!r} on device={device!r}")
    from railsky.segmentation.torch_engine import TorchEngine

    return Segmenter(card, TorchEngine(card, device, threads), crf)
