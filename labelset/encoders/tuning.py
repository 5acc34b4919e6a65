"""Fine-tuning as a family of `auto`'s experts. PyTorch is imported only once it trains."""

from importlib.util import find_spec

from core.algorithms.auto.experts.base import Family, Problem, Trained, Trial
from core.algorithms.auto.plan import Plan
from core.examples import Size
from labelset.encoders import opening
from labelset.messages import show
from labelset.names import EncoderId

FEWEST_ROWS = 10

# The default encoder is in ONNX alone, which cannot be trained.
_ORIGINALS = {
    "Xenova/all-MiniLM-L6-v2": (
        "sentence-transformers/all-MiniLM-L6-v2",
        "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    )
}
_PYTORCH_BYTES, _COPIES_OF_WEIGHTS = 1 << 30, 10


class FineTuning(Family):
    name = "tuned encoder"

    def __init__(self, encoder: EncoderId) -> None:
        """Fetches the weights, and raises EncoderUnavailableError if they cannot be tuned here."""
        self._subject = f"To be fine-tuned, the encoder {show(encoder.name)}"
        with opening(self._subject, " Name the model that it was converted from."):
            from labelset.encoders.files import locate_safetensors

            for library in ("torch", "transformers", "onnxscript"):  # too slow to import here
                if find_spec(library) is None:
                    raise ImportError(name=library)
            source = encoder.name.partition("#")[0]
            self._files = locate_safetensors(*_ORIGINALS.get(source, (source, encoder.revision)))

    def suits(self, size: Size, plan: Plan) -> bool:
        return size.rows >= FEWEST_ROWS

    def memory(self, size: Size, plan: Plan) -> int:
        weights = sum(path.stat().st_size for path in self._files.weights)
        return _PYTORCH_BYTES + _COPIES_OF_WEIGHTS * weights + 20 * size.letters

    def trials(self, problem: Problem) -> list[Trial]:
        def train(share: float) -> Trained:
            with opening(self._subject):
                from labelset.encoders.trainer import Tuner, tune

                tuner = Tuner(problem, self._files)
            return tune(tuner)

        return [Trial(self.name, train, is_costly=True)]
