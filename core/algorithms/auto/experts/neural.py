"""A small neural network over all labels at once, for smooth interactions in many rows.

Its work is all matrix products, so it learns from a large table sooner than trees or kernels do.
The expert is the mean of one network for each split.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any

import numpy as np

from core.algorithms.auto.experts.base import (
    Batch,
    Expert,
    ExpertScores,
    Family,
    Problem,
    Trained,
    Trial,
    scores_from_logits,
)
from core.algorithms.auto.plan import Plan
from core.arrays import (
    Bools,
    Floats,
    Floats32,
    Ints,
    Matrix,
    blocks,
    log_sigmoid,
    sigmoid,
    to_dense,
    to_signs,
)
from core.examples import Size
from core.features.base import Mapped
from core.features.cells import dense_columns
from core.folds import Split
from core.state import Stored, require, within

_MOST_COLUMNS = 512
_HIDDEN = (192, 96)
_MOST_EPOCHS, _CHECKS = 40, 10
_MOMENTUM, _MEMORY = 0.9, 0.99
_VALIDATION_ROWS = 2_000
_DENSE_FROM = 0.1
"""The share of stored values below which sparse products are the quicker."""


@dataclass(frozen=True)
class Layer(Stored, kind="layer"):
    weights: Annotated[Floats32, "inputs outputs"]
    bias: Annotated[Floats32, "outputs"]

    @cached_property
    def precise(self) -> tuple[Floats, Floats]:
        return self.weights.astype(np.float64), self.bias.astype(np.float64)


@dataclass(frozen=True)
class Perceptron(Stored, kind="perceptron"):
    """Affine layers, with max(0, x) between them."""

    columns: Annotated[Ints, "columns"]
    layers: tuple[Layer, ...]

    def logits(self, mapped: Mapped) -> Annotated[Floats, "rows labels"]:
        outputs = dense_columns(mapped, self.columns)
        for number, layer in enumerate(self.layers):
            weights, bias = layer.precise
            outputs = (np.maximum(outputs, 0) if number else outputs) @ weights + bias
        return outputs

    def check(self, n_features: int, n_labels: int) -> None:
        widths = [len(self.columns), *(len(layer.bias) for layer in self.layers)]
        shapes = [layer.weights.shape for layer in self.layers]
        require(shapes and shapes == list(pairwise(widths)), "layers that fit each other")
        require(widths[-1] == n_labels, "an output for each label")
        require(len(self.columns) and (np.diff(self.columns) > 0).all(), "ascending columns")


@dataclass(frozen=True)
class NeuralExpert(Expert, kind="neural_expert"):
    networks: tuple[Perceptron, ...]

    def predict(self, batch: Batch) -> ExpertScores:
        first, *others = (network.logits(batch.mapped) for network in self.networks)
        return scores_from_logits(sum(others, first) / len(self.networks))

    def fits(self, width: int, n_sets: int) -> bool:
        return bool(self.networks) and all(within(n.columns, width) for n in self.networks)


class NeuralNetworks(Family):
    def suits(self, size: Size, plan: Plan) -> bool:
        return plan.neural_samples > 0

    def memory(self, size: Size, plan: Plan) -> int:
        return 8 * size.rows * min(size.columns, _MOST_COLUMNS)

    def trials(self, problem: Problem) -> list[Trial]:
        def train(share: float) -> Trained:
            return train_neural(problem, int(share * problem.plan.neural_samples))

        return [Trial("neural network", train, within=0.03)]


def train_neural(problem: Problem, samples: int) -> Trained:
    """`samples` bounds the rows that all networks see together, counting each epoch."""
    random, splits = np.random.default_rng(problem.seed), problem.few_splits
    runs = (_train(problem, split, samples // len(splits), random) for split in splits)
    networks, have_peaked = zip(*runs, strict=True)
    logits = problem.untested()
    for network, (_, test) in zip(networks, splits, strict=True):
        for rows in blocks(len(test), _HIDDEN[0]):
            logits[test[rows]] = network.logits(problem.matrix[test[rows]])
    # Once the networks have passed their best, a longer run only overfits sooner.
    is_complete = all(have_peaked) or samples >= _MOST_EPOCHS * sum(len(s.train) for s in splits)
    logits = problem.without_fold_bias(logits, splits)
    settings = {"networks": len(networks), "inputs": len(networks[0].columns)}
    return Trained(NeuralExpert(networks), scores_from_logits(logits), settings, is_complete)


def _train(
    problem: Problem, split: Split, samples: int, random: np.random.Generator
) -> tuple[Perceptron, bool]:
    """The network at its best on held-out rows, and whether that was before the run's end.

    The learning rate falls to zero.
    """
    bearing = problem.bearing(split.train)
    columns = bearing.most_relevant(_MOST_COLUMNS)
    gain = np.sqrt(len(columns) / (bearing.mean_squares[columns].sum() + 1e-12))
    chosen = problem.matrix[:, columns] * gain
    if chosen.size > _DENSE_FROM * chosen.shape[0] * len(columns):
        chosen = to_dense(chosen)
    inputs, targets = chosen[split.train], problem.labels[split.train]
    validation = random.permutation(split.test)[:_VALIDATION_ROWS]
    weights, rates = problem.weights[split.train], problem.rates(split.train)
    learner = _Learner([len(columns), *_HIDDEN, len(rates)], np.log(rates / (1 - rates)), random)

    batch, peak, decay, lasso = problem.plan.schedule
    n_steps = max(min(samples, _MOST_EPOCHS * len(targets)) // batch, _CHECKS)
    epochs = -(-n_steps * batch // len(targets))
    order = np.concatenate([random.permutation(len(targets)) for _ in range(epochs)])
    validation_inputs = chosen[validation]
    tried: list[tuple[float, Perceptron]] = []
    for steps in np.array_split(np.arange(n_steps), _CHECKS):
        for step in steps.tolist():
            rows, progress = order[step * batch : (step + 1) * batch], (step + 1) / n_steps
            rate = peak * min(20 * progress, 1.02 - progress)
            learner.step(inputs[rows], targets[rows], weights[rows], rate, decay)
            if lasso:
                learner.shrink(rate * lasso)
        network = Perceptron(columns, learner.layers(gain))
        logits = learner.outputs(validation_inputs)[-1].astype(np.float64)
        margins = logits * to_signs(problem.labels[validation])
        tried.append((-(log_sigmoid(margins) * problem.weights[validation]).sum(), network))
        best = int(np.argmin([loss for loss, _ in tried]))
        if len(tried) - best > 3:
            break
    return tried[best][1], best < _CHECKS - 1


class _Learner:
    """Back-propagation of the log-loss, and AdamW (Loshchilov and Hutter, 2019).

    The parameters are views of one flat array, so that a step updates them all in a few calls.
    """

    def __init__(self, widths: list[int], priors: Floats32, random: np.random.Generator) -> None:
        shapes = [(inputs + 1, outputs) for inputs, outputs in pairwise(widths)]
        ends = np.cumsum([inputs * outputs for inputs, outputs in shapes])
        self._flat, self._gradient, self._mean, self._square = np.zeros((4, ends[-1]), np.float32)
        self._layers, self._gradients = (
            [
                part.reshape(shape)
                for part, shape in zip(np.split(flat, ends[:-1]), shapes, strict=True)
            ]
            for flat in (self._flat, self._gradient)
        )
        for layer in self._layers:
            layer[:] = random.uniform(-1, 1, layer.shape) / np.sqrt(len(layer))
        self._layers[-1][-1], self._steps = priors, 0

    def layers(self, gain: np.float32) -> tuple[Layer, ...]:
        """For inputs that have not been multiplied by `gain`."""
        gains = [gain, *[np.float32(1)] * (len(self._layers) - 1)]
        return tuple(
            Layer(own[:-1] * g, own[-1].copy()) for own, g in zip(self._layers, gains, strict=True)
        )

    def outputs(self, inputs: Matrix) -> list[Any]:
        """The inputs, then what each layer makes of them. The last are logits."""
        outputs: list[Any] = [inputs]
        for layer in self._layers:
            outputs.append(outputs[-1] @ layer[:-1])
            outputs[-1] += layer[-1]
            if layer is not self._layers[-1]:
                outputs[-1].clip(0, np.inf, out=outputs[-1])  # twice as quick as np.maximum
        return outputs

    def shrink(self, amount: float) -> None:
        """The lasso's proximal step, w ← sign(w) max(|w| - amount, 0). Biases are spared."""
        for layer in self._layers:
            layer[:-1] -= layer[:-1].clip(-amount, amount)

    def step(
        self, inputs: Matrix, targets: Bools, weights: Floats32, rate: float, decay: float
    ) -> None:
        outputs = self.outputs(inputs)
        errors = (sigmoid(outputs.pop().clip(-20, 20)) - targets) * weights
        for layer, gradient in zip(self._layers[::-1], self._gradients[::-1], strict=True):
            below = outputs.pop()
            gradient[:-1] = below.T @ errors
            errors.sum(axis=0, out=gradient[-1])
            if outputs:
                errors = errors @ layer[:-1].T
                errors *= below > 0

        self._steps += 1
        # The small constant keeps the moments of a dead unit clear of slow, subnormal numbers.
        self._gradient += 1e-12
        self._mean += (1 - _MOMENTUM) * (self._gradient - self._mean)
        self._square += (1 - _MEMORY) * (self._gradient**2 - self._square)
        unbiased = (1 - _MEMORY**self._steps) ** 0.5 / (1 - _MOMENTUM**self._steps)
        self._flat *= 1 - rate * decay
        self._flat -= rate * unbiased * self._mean / (np.sqrt(self._square) + 1e-4)
