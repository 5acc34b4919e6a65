"""Fine-tuning an encoder under the head of tuned.py. Needs `labelset[tuning]`."""

import math
import threading
from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import chain
from typing import Annotated, Any

import numpy as np
import orjson
import torch
from joblib import effective_n_jobs
from numpy.typing import NDArray
from scipy.special import logit
from torch.nn.functional import binary_cross_entropy_with_logits, normalize

from core.algorithms.auto.experts.base import Problem, Trained, scores_from_logits
from core.arrays import Floats, Floats32, Ints
from core.features.matching import SHARPNESS, TokenMatcher, Tokens, label_phrases
from core.state import Arrays, State
from labelset.encoders.conventions import Splitter
from labelset.encoders.files import EncoderFiles
from labelset.encoders.pytorch import TorchNetwork, on_threads
from labelset.encoders.tuned import TunedExpert, pieces_of, texts_of

Row = list[list[int]]
"""Its pieces of token ids."""

_ONE_SPLIT_FROM = 2_000
_USUAL_STEPS, _MOST_STEPS, _EPOCHS, _BATCH_ROWS = 600, 5_000, (2, 12), (8, 32)
_RATE, _HEAD_RATE, _WARM_UP = 2e-4, 1e-2, 0.1
_TOKENS_AT_ONCE, _SORTED_BATCHES, _SAMPLE = 1024, 4, 64
_STEPS_PER_CHECKPOINT = 25
_MOMENTS = "exp_avg", "exp_avg_sq"
_DRAWING = threading.Lock()


def tune(tuner: "Tuner") -> Trained:
    """One network is tuned for each split, and scores the rows that it did not see.

    The expert has the mean of their weights (Wortsman et al., 2022), which does as well as one
    more network on all the rows would.
    """
    problem, monitor = tuner.problem, tuner.problem.monitor
    is_large = len(problem.labels) >= _ONE_SPLIT_FROM
    splits = problem.many_splits[:1] if is_large else problem.few_splits
    plans = _plan_batches([train for train, _ in splits], tuner.lengths, problem.seed)
    steps = [(fold, place) for fold, plan in enumerate(plans) for place in range(len(plan))]

    first, results = 0, {"held_out": problem.untested()}
    if (saved := monitor.load()) and saved.document.get("work") == tuner.fingerprint:
        first = saved.document["steps"]
        results = {name: saved.arrays[name] for name in saved.document["results"]}
        if first < len(steps) and (place := steps[first][1]):
            tuner.resume(saved.arrays, place)

    with on_threads(effective_n_jobs(None)):
        for done, (fold, place) in enumerate(steps[first:], first + 1):
            monitor.progress(done - 1, len(steps) + 1)
            plan, (train, test) = plans[fold], splits[fold]
            if not place:
                tuner.restart(train)
            tuner.step(plan[place], (place + 0.5) / len(plan))
            if place + 1 == len(plan):
                tuner.score(test, results["held_out"])
                for name, array in tuner.weights().items():
                    results[f"mean.{name}"] = results.get(f"mean.{name}", 0) + array / len(plans)
            if done % _STEPS_PER_CHECKPOINT == 0 or done == len(steps):
                document = {"work": tuner.fingerprint, "steps": done, "results": list(results)}
                monitor.save(State(document, results | tuner.checkpoint()))

    scores = problem.without_fold_bias(results.pop("held_out"), splits)
    expert = tuner.expert({name.removeprefix("mean."): own for name, own in results.items()})
    return Trained(expert, scores_from_logits(scores), {"splits": len(splits), "steps": len(steps)})


def _plan_batches(trains: Sequence[Ints], lengths: Ints, seed: int) -> list[list[Ints]]:
    """For each split. Together they have about the usual steps, within a range of epochs."""
    random, size = np.random.default_rng(seed), int(np.clip(len(lengths) ** 0.5 / 3, *_BATCH_ROWS))
    epochs = round(np.clip(_USUAL_STEPS * size / sum(map(len, trains)), *_EPOCHS))

    def epoch(rows: Ints) -> list[Ints]:
        """Rows of like length share a batch, as padding costs as much as text."""
        groups = _cut(random.permutation(rows), _SORTED_BATCHES * size)
        batches = [b for group in groups for b in _cut(group[lengths[group].argsort()], size)]
        return [batches[place] for place in random.permutation(len(batches))]

    return [[b for _ in range(epochs) for b in epoch(rows)][:_MOST_STEPS] for rows in trains]


def _cut(rows: Ints, most: int) -> list[Ints]:
    """Into the fewest parts, of nearly one size."""
    return np.array_split(rows, math.ceil(len(rows) / most))


class Tagger(torch.nn.Module):
    def __init__(self, network: TorchNetwork, head: Sequence[Floats32]) -> None:
        super().__init__()
        self.network = network
        self.centre, self.directions, self.weights, self.bias = (
            torch.nn.Parameter(torch.tensor(array, dtype=torch.float32)) for array in head
        )
        # Words that training never meets would be left behind by those that it moves.
        network.model.get_input_embeddings().requires_grad_(False)
        self.centre.requires_grad_(False)

    def forward(self, rows: Sequence[Row]) -> Annotated[torch.Tensor, "rows labels"]:
        device, pieces = self.bias.device, [torch.tensor(p) for p in chain.from_iterable(rows)]
        padding = self.network.model.config.pad_token_id or 0
        ids = torch.nn.utils.rnn.pad_sequence(pieces, True, padding).to(device)
        lengths = torch.tensor([len(piece) for piece in pieces], device=device)
        mask = torch.arange(ids.shape[1], device=device) < lengths[:, None]
        states = normalize(normalize(self.network(ids, mask.long())[mask]) - self.centre)
        counts = torch.tensor([sum(map(len, row)) for row in rows], device=device)
        mean = torch.diag(1 / counts).repeat_interleave(counts, dim=1)
        evidence = (states @ self.directions.T).clamp(-60, 60).exp()
        logits: torch.Tensor = self.bias + mean @ states @ self.weights.T + (mean @ evidence).log()
        return logits


class Tuner:
    """A network in training, and its rows."""

    def __init__(self, problem: Problem, files: EncoderFiles) -> None:
        examples = problem.examples
        assert examples.source is not None
        self.problem, self.network = problem, TorchNetwork(files.folder)
        self.splitter = Splitter.declared(files.folder)
        self.rows = [pieces_of(texts, self.splitter) for texts in texts_of(examples.source)]
        self.lengths = np.array([sum(map(len, row)) for row in self.rows])
        work = [files.checksum, problem.seed, examples.label_names, examples.label_descriptions]
        cases = np.where(problem.labels, problem.weights, -problem.weights).tobytes()
        self.fingerprint = sha256(orjson.dumps([work, self.rows]) + cases).hexdigest()
        self._export = self.network.exporter(self.splitter("a text of some words")[0])
        self.tagger = Tagger(self.network, self._first_head())
        self.tagger.to(torch.accelerator.current_accelerator(check_available=True) or "cpu")
        self.trained = {n: p for n, p in self.tagger.named_parameters() if p.requires_grad}
        self._start = {name: array.copy() for name, array in self.weights().items()}

    def _first_head(self) -> list[Floats32]:
        """Directions start at the labels' names, and biases cancel their usual evidence."""
        examples = self.problem.examples

        def read(texts: Sequence[str]) -> list[Floats32]:
            return [self.network.states(self.splitter(text)[0]) for text in texts]

        sample = np.random.default_rng(self.problem.seed).permutation(len(self.rows))[:_SAMPLE]
        tokens = Tokens.of([self.network.states(self.rows[row][0]) for row in sample])
        phrases = label_phrases(examples.label_names, examples.label_descriptions)
        names = TokenMatcher.fit(phrases, tokens, read)
        directions = SHARPNESS * names.meanings
        usual = tokens.around(names.centre).soft_maximum(directions).mean(axis=0)
        return [names.centre, directions, np.zeros_like(directions), -usual]

    def restart(self, rows: Ints) -> None:
        """From the pretrained weights, and the labels' rates in these rows."""
        self._begin(self._start | {"bias": self._start["bias"] + logit(self.problem.rates(rows))})

    def step(self, batch: Ints, share_done: float) -> None:
        optimizer = self._optimizer
        for group in optimizer.param_groups:
            group["lr"] = group["peak"] * min(
                share_done / _WARM_UP, (1 - share_done) / (1 - _WARM_UP)
            )
        for rows in self._parts(batch):
            labels, weights = self.problem.labels[rows], self.problem.weights[rows] / len(batch)
            # Dropout draws from the process's one generator, which other fits may be using.
            with _DRAWING, torch.random.fork_rng():
                torch.manual_seed(hash((self.problem.seed, share_done, int(rows[0]))))
                logits = self.tagger.train()([self.rows[row] for row in rows])
            binary_cross_entropy_with_logits(
                logits, self._tensor(labels), self._tensor(weights), reduction="sum"
            ).backward()  # type: ignore[no-untyped-call]
        torch.nn.utils.clip_grad_norm_(self.trained.values(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    def score(self, rows: Ints, into: Floats) -> None:
        with torch.no_grad():
            for part in self._parts(rows):
                into[part] = self.tagger.eval()([self.rows[row] for row in part]).cpu().numpy()

    def weights(self) -> Arrays:
        return {name: tensor.detach().cpu().numpy() for name, tensor in self.trained.items()}

    def checkpoint(self) -> Arrays:
        return self.weights() | {
            f"{moment}.{name}": self._optimizer.state[tensor][moment].cpu().numpy()
            for name, tensor in self.trained.items()
            for moment in _MOMENTS
            if tensor in self._optimizer.state  # the pooler never gets a gradient
        }

    def resume(self, checkpoint: Arrays, steps: int) -> None:
        self._begin(checkpoint)
        for name, tensor in self.trained.items():
            if f"{_MOMENTS[0]}.{name}" in checkpoint:
                state = {m: checkpoint[f"{m}.{name}"] for m in _MOMENTS} | {"step": np.array(steps)}
                self._optimizer.state[tensor] = {n: self._tensor(a) for n, a in state.items()}

    def expert(self, weights: Arrays) -> TunedExpert:
        self._load(weights)
        splitter, head = self.splitter, self.tagger.named_parameters(recurse=False)
        return TunedExpert(
            np.frombuffer(self._export(), np.uint8),
            np.frombuffer(splitter.tokenizer_json, np.uint8),
            splitter.piece_tokens,
            splitter.most_pieces,
            splitter.prompt,
            splitter.lowers_case,
            **{name: tensor.detach().cpu().numpy() for name, tensor in head},
        )

    def _load(self, weights: Arrays) -> None:
        for name, tensor in self.trained.items():
            tensor.data.copy_(self._tensor(weights[name]))

    def _begin(self, weights: Arrays) -> None:
        self._load(weights)
        config = self.network.model.config
        # A step moves a wider or deeper network's output further.
        rate = _RATE * min(1, 384 / config.hidden_size * (6 / config.num_hidden_layers) ** 0.5)
        body = [p for name, p in self.trained.items() if name.startswith("network.")]
        head = [p for name, p in self.trained.items() if not name.startswith("network.")]
        groups = [{"params": body, "peak": rate}, {"params": head, "peak": _HEAD_RATE}]
        self._optimizer = torch.optim.AdamW(groups, fused=True)

    def _parts(self, rows: Ints) -> Iterator[Ints]:
        """As many rows at a time as keep the memory of a pass bounded."""
        rows = rows[np.argsort(-self.lengths[rows], kind="stable")]
        while len(rows):
            part = _cut(rows, max(_TOKENS_AT_ONCE // self.lengths[rows[0]], 1))[0]
            yield part
            rows = rows[len(part) :]

    def _tensor(self, array: NDArray[Any]) -> torch.Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self.tagger.bias.device)
