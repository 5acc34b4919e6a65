"""Sentence-transformers models with a few thousand random weights, saved by that library."""

import string
import warnings

LETTERS = string.ascii_lowercase
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *LETTERS, *(f"##{c}" for c in LETTERS), ":"]
SIZE = 16


def tiny_encoder(folder, after=(), pooling=None, tokens=64, **options):
    """Each letter is a token. `after` are the modules that follow the pooling."""
    import torch
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Pooling, Transformer
    from transformers import BertConfig, BertModel, BertTokenizer

    torch.manual_seed(0)
    sizes = {"hidden_size": SIZE, "intermediate_size": SIZE, "max_position_embeddings": 300}
    config = BertConfig(
        vocab_size=len(VOCABULARY),
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=0.3,
        **sizes,
    )
    network = BertModel(config)
    # A state should say more of its letter than of its place.
    network.embeddings.word_embeddings.weight.data *= 5
    with warnings.catch_warnings(action="ignore"):
        network.save_pretrained(folder)
        BertTokenizer({token: n for n, token in enumerate(VOCABULARY)}).save_pretrained(folder)
        first = Transformer(str(folder), max_seq_length=tokens), Pooling(SIZE, **pooling or {})
        model = SentenceTransformer(modules=[*first, *after], device="cpu", **options)
        model.save(str(folder), create_model_card=False)
    return model
