"""How a text becomes tokens, and their states a vector, as sentence-transformers models declare."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from core.arrays import Floats32
from core.features.matching import MOST_TOKENS, unit
from labelset.encoders.files import TOKENIZER

Network = Callable[[list[int]], Annotated[Floats32, "tokens size"]]
Layer = Callable[[Floats32], Floats32]

_USUAL_PIECE, _LONGEST_PIECE = 256, 512
_MOST_LETTERS_PER_TOKEN = 32

# By the name that sentence-transformers gives each now, with the flag that it had before.
_POOLINGS: dict[str, tuple[str, Layer]] = {
    "cls": ("cls_token", lambda states: states[0]),
    "max": ("max_tokens", lambda states: states.max(axis=0)),
    "mean": ("mean_tokens", lambda states: states.mean(axis=0)),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", lambda s: s.sum(axis=0) / len(s) ** 0.5),
    "weightedmean": ("weightedmean_tokens", lambda s: np.average(s, 0, 1 + np.arange(len(s)))),
    "lasttoken": ("lasttoken", lambda states: states[-1]),
}
_ACTIVATIONS: dict[str, Layer] = {"Identity": lambda values: values, "Tanh": np.tanh}


@dataclass(frozen=True)
class Splitter:
    """Cuts a text into pieces of token ids, each as long as the network takes."""

    tokenizer_json: bytes
    piece_tokens: int = _USUAL_PIECE
    most_pieces: int = 1
    prompt: str = ""
    lowers_case: bool = False

    @classmethod
    def declared(cls, folder: Path) -> "Splitter":
        settings = _json(folder / "sentence_bert_config.json")
        general = _json(folder / "config_sentence_transformers.json")
        limits = (
            settings.get("max_seq_length")
            or _json(folder / "tokenizer_config.json").get("model_max_length"),
            _json(folder / "config.json").get("max_position_embeddings"),
            _LONGEST_PIECE if (folder / "modules.json").exists() else _USUAL_PIECE,
        )
        length, name = int(min(filter(None, limits))), general.get("default_prompt_name")
        prompt = general["prompts"][name] if name else ""
        tokenizer = (folder / TOKENIZER).read_bytes()
        lowers_case = bool(settings.get("do_lower_case"))
        return cls(tokenizer, length, MOST_TOKENS // length, prompt, lowers_case)

    def __call__(self, text: str) -> list[list[int]]:
        """Every piece starts with the prompt."""
        letters, pieces = _MOST_LETTERS_PER_TOKEN * self.piece_tokens, list[list[int]]()
        # The tokenizer refuses half of a surrogate pair, and a network an empty piece.
        prompt, text = (
            self.prompt,
            text[: letters * self.most_pieces].encode(errors="replace").decode(),
        )
        if self.lowers_case:
            prompt, text = prompt.lower(), text.lower()
        while True:
            found = self._tokenizer.encode(prompt + text[:letters])
            pieces.append(found.ids or [0])
            is_cut = bool(found.overflowing)
            text = text[max(end for _, end in found.offsets) - len(prompt) if is_cut else letters :]
            if not text.strip() or len(pieces) >= self.most_pieces:
                return pieces

    @cached_property
    def prompt_places(self) -> list[int]:
        """Of the prompt's own tokens in a piece."""
        is_special = self._tokenizer.encode(self.prompt).special_tokens_mask
        return [place for place, special in enumerate(is_special) if not special]

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        tokenizer: Tokenizer = Tokenizer.from_buffer(self.tokenizer_json)
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.piece_tokens)
        return tokenizer


@dataclass(frozen=True)
class SentenceEncoder:
    network: Network
    splitter: Splitter
    poolings: Sequence[str] = ("mean",)
    pools_prompt: bool = True
    layers: Sequence[Layer] = ()

    @classmethod
    def declared(cls, network: Network, folder: Path) -> "SentenceEncoder":
        """Whatever it declares and this cannot follow is refused, as its vectors would be wrong."""
        pooling, layers = {}, list[Layer]()
        for place, module in enumerate(_json(folder / "modules.json")):
            library, *_, kind = module["type"].split(".")
            match library == "sentence_transformers" and kind, place:
                case "Transformer", 0 if not module["path"]:
                    pass
                case "Pooling", 1:
                    pooling = json.loads((folder / module["path"] / "config.json").read_bytes())
                case "Dense", _ if pooling:
                    layers.append(_dense(folder / module["path"]))
                case "Normalize", _ if pooling:
                    layers.append(unit)
                case _:
                    raise ValueError(f"its module {module['type']} is not supported")
        flagged = [m for m, (flag, _) in _POOLINGS.items() if pooling.get(f"pooling_mode_{flag}")]
        modes = pooling.get("pooling_mode") or flagged or "mean"
        modes = [modes] if isinstance(modes, str) else modes
        pools_prompt = pooling.get("include_prompt", True)
        if not set(modes) <= _POOLINGS.keys() or ("weightedmean" in modes and not pools_prompt):
            raise ValueError(f"its pooling, {' and '.join(modes)}, is not supported")
        return cls(network, Splitter.declared(folder), modes, pools_prompt, layers)

    def encode(self, text: str) -> tuple[Floats32, Annotated[Floats32, "tokens size"]]:
        """The text's vector, at unit length, and the states of its tokens.

        Pieces count by their length. Each runs alone: in a batch, padding and a quantised
        model's shared scales would make its states depend on the others.
        """
        pieces, prompt = (
            [self.network(ids) for ids in self.splitter(text)],
            self.splitter.prompt_places,
        )
        start = 0 if self.pools_prompt or not prompt else prompt[-1] + 1
        pooled = [
            np.hstack(
                [
                    _POOLINGS[mode][1](states[min(start, len(states) - 1) :])
                    for mode in self.poolings
                ]
            )
            for states in pieces
        ]
        vector = np.average(pooled, 0, [len(states) for states in pieces]).astype(np.float32)
        for layer in self.layers:
            vector = layer(vector)
        return unit(vector), np.vstack(
            [np.delete(states, prompt[: len(states) - 1], 0) for states in pieces]
        )


def _dense(folder: Path) -> Layer:
    settings, weights = _json(folder / "config.json"), load_file(folder / "model.safetensors")
    activation = settings.get("activation_function", "Tanh").rpartition(".")[2]
    reads = settings.get("module_input_name", "sentence_embedding")
    if (
        activation not in _ACTIVATIONS
        or settings.get("use_residual")
        or reads != "sentence_embedding"
    ):
        raise ValueError(f"its dense layer {folder.name} is of a kind that is not supported")
    matrix, bias = weights["linear.weight"], weights.get("linear.bias", 0)
    return lambda vector: _ACTIVATIONS[activation](matrix @ vector + bias)


def _json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else {}
