"""A network on PyTorch, from safetensors, and its export to ONNX. Needs `labelset[tuning]`."""

import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from transformers import AutoConfig, AutoModel, AutoModelForTextEncoding
from transformers.utils import logging as transformers_logging

from core.arrays import Floats32

_LOADING = threading.Lock()
"""Loading and tracing a network both change settings of the whole process."""


class TorchNetwork(torch.nn.Module):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        with _quietly():
            config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
            is_t5 = "t5" in config.model_type  # it has a decoder, and only eager attention exports
            loader = AutoModelForTextEncoding if is_t5 else AutoModel
            self.model, found = loader.from_pretrained(
                folder,
                trust_remote_code=False,
                use_safetensors=True,
                dtype=torch.float32,
                # Always given, or a config could name a kernel to download.
                attn_implementation="eager" if is_t5 else None,
                experts_implementation=None,
                output_loading_info=True,
            )
        # They would be left random. No sentence encoder reads the pooler.
        if missing := [name for name in found["missing_keys"] if "pooler." not in name]:
            raise ValueError(f"its weights lack {min(missing)}")
        self.eval()

    def forward(self, input_ids: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        states: torch.Tensor = self.model(input_ids=input_ids, attention_mask=mask)[0]
        return states

    def states(self, piece: list[int]) -> Annotated[Floats32, "tokens size"]:
        with torch.inference_mode(), on_threads(1):
            states: Floats32 = self(torch.tensor([piece]))[0].numpy()
        return states

    def exporter(self, example: list[int]) -> Callable[[], bytes]:
        """Traces it now, to fail early if it cannot. The result gives the weights of its time."""
        with _quietly():
            program = torch.onnx.export(
                self,
                (torch.tensor([example]),),
                input_names=["input_ids"],
                dynamic_shapes=({1: torch.export.Dim.DYNAMIC},),
                optimize=False,  # which would rename the weights
                verbose=False,
            )
        assert program is not None
        return lambda: _halved(program, self.state_dict())


def _halved(program: torch.onnx.ONNXProgram, weights: dict[str, torch.Tensor]) -> bytes:
    """Matrices are stored in half precision, and widened when the graph is loaded."""
    import onnx_ir as ir  # slow to import, and only tuning needs it

    graph = program.model.graph
    for name, value in list(graph.initializers.items()):
        if name not in weights:
            continue
        array = weights[name].cpu().numpy()
        if array.ndim < 2 or array.dtype != np.float32:
            value.const_value = ir.tensor(array, name=name)
            continue
        half = ir.val(f"{name}.half", const_value=ir.tensor(array.astype(np.float16)))
        cast = ir.node("Cast", [half], {"to": ir.DataType.FLOAT}, name=f"{name}.widen")
        graph.register_initializer(half)
        graph.insert_before(graph[0], cast)
        ir.convenience.replace_all_uses_with(value, cast.outputs[0])
        del graph.initializers[name]
    for node in graph:  # its stack trace has the paths of this machine
        node.metadata_props.clear()
    graph.metadata_props.clear()
    return bytes(program.model_proto.SerializeToString())


@contextmanager
def on_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def _quietly() -> Iterator[None]:
    """Both libraries report on their own workings, which a user can do nothing about."""
    with _LOADING, warnings.catch_warnings(action="ignore"), ExitStack() as undo:
        for logger in map(logging.getLogger, ("transformers", "torch.onnx", "onnx_ir")):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        if transformers_logging.is_progress_bar_enabled():
            undo.callback(transformers_logging.enable_progress_bar)
            transformers_logging.disable_progress_bar()
        yield
