"""A network on ONNX Runtime."""

import os
from pathlib import Path
from typing import Annotated

import numpy as np
from onnxruntime import InferenceSession, SessionOptions

from core.arrays import Floats32


class OnnxNetwork:
    def __init__(self, graph: Path | bytes) -> None:
        options = SessionOptions()
        options.intra_op_num_threads = 1  # as with BLAS, parallelism comes from tasks
        if isinstance(graph, bytes):  # from a model's file, which must not name files to read
            options.add_session_config_entry(
                "session.model_external_initializers_file_folder_path", os.devnull
            )
        self._session = InferenceSession(graph, options, ["CPUExecutionProvider"])
        self._inputs = [tensor.name for tensor in self._session.get_inputs()]

    def __call__(self, piece: list[int]) -> Annotated[Floats32, "tokens size"]:
        ids = np.array([piece], np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        states: Floats32 = self._session.run(None, {name: given[name] for name in self._inputs})[0]
        return states.reshape(-1, states.shape[-1])
