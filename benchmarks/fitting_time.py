"""The CPU time of `auto` on small tables beside an SVM script, and as tables grow."""

import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

from benchmarks.data import arguments
from benchmarks.generated import products
from benchmarks.output import print_platform, print_table
from benchmarks.samples import read_table
from core import ALGORITHMS
from core.examples import Examples
from core.frame import Frame, Texts, objects
from labelset import encoders
from labelset.limits import Limits
from labelset.names import EncoderId
from labelset.tables import FileOptions, read_file

PEER_FITS = 6
"""Five folds and a last fit, which is the least that a tuned model takes."""


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def ours(examples: Examples, encoder: EncoderId | None = None) -> None:
    """The time includes encoding the texts, but not loading the encoder."""
    ALGORITHMS["auto"]().fit_examples(encoders.with_vectors(examples, encoder))


def svm_script(examples: Examples) -> None:
    tfidf = partial(TfidfVectorizer, sublinear_tf=True, min_df=2)
    terms = make_union(tfidf(ngram_range=(1, 2)), tfidf(analyzer="char_wb", ngram_range=(2, 5)))
    model = make_pipeline(terms, OneVsRestClassifier(LinearSVC(C=0.5)))
    with warnings.catch_warnings(action="ignore"):
        for _ in range(PEER_FITS):
            model.fit(texts_of(examples), examples.labels)


def texts_of(examples: Examples) -> list[str]:
    return list(examples.typed[max(examples.typed)].strings)


def first(examples: Examples, rows: int) -> Examples:
    """With only the labels that those rows have, and not their names, which the peer cannot use."""
    sample = examples.take(np.arange(rows))
    return replace(sample, targets=sample.labels[:, sample.labels.any(axis=0)], label_names=())


def beside_the_script(pool: Examples, encoder: str | None) -> Iterator[list[object]]:
    """Medians of three turns."""

    def turn(sample: Examples) -> list[float]:
        works = [partial(svm_script, sample), partial(ours, sample)]
        if encoder:
            encoders._load.cache_clear()  # or it would still have the last turn's encodings
            works.append(partial(ours, sample, encoders.identify(encoder)[0]))
        return [seconds(work) for work in works]

    for rows in (50, 200):
        peer, *own = np.median([turn(first(pool, rows)) for _ in range(3)], axis=0)
        yield [rows, f"{peer:.2f}", *(f"{each:.2f} ({each / peer:.1f} times)" for each in own)]


def series(data: Path) -> Iterator[tuple[str, tuple[int, ...], Callable[[int], Examples]]]:
    tweets, news = (read_table(data, name).examples() for name in ("semeval", "reuters90"))
    words = " ".join(texts_of(news)).split()
    counter = CountVectorizer(analyzer="char", ngram_range=(1, 5), max_features=30_000)
    counts = counter.fit_transform(texts_of(news)[:2_000])
    commonest = news.labels[:2_000, np.argsort(-news.labels.sum(axis=0))]

    def documents(length: int) -> Examples:
        texts = (" ".join(words[n * 2_400 : n * 2_400 + length]) for n in range(90))
        frame = Frame(np.zeros((90, 1), np.float32), {0: Texts(objects(texts))})
        return Examples.checked(frame, tweets.labels[:90, :6])

    def grams(columns: int) -> Examples:
        return Examples.checked(counts[:, :: 30_000 // columns], commonest[:, :6])

    def with_labels(count: int) -> Examples:
        return replace(news.take(np.arange(500)), targets=commonest[:500, :count], label_names=())

    rows = (20, 50, 100, 200, 500, 1_000, 2_000, 4_000)
    yield "Rows of tweets", rows, partial(first, tweets)
    yield "Rows of 20 generated numbers", rows, partial(products, np.random.default_rng(0))
    yield "Labels of 500 news stories", (2, 6, 20, 60), with_labels
    yield "Words in each of 90 documents", (20, 150, 600, 2_400), documents
    yield "Character n-gram counts of 2,000 stories", (300, 1_000, 3_000, 10_000, 30_000), grams


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--encoder", help="also fit with this one, such as Xenova/all-MiniLM-L6-v2")
    parser.add_argument("--sweep", action="store_true", help="time tables of growing size instead")
    options = parser.parse_args()
    print_platform("scikit-learn")
    with threadpool_limits(1):
        for name in () if options.sweep else options.only or ["banking"]:
            path = options.data / f"few-labels/{name}-pool.csv.gz"
            pool = read_file(path, FileOptions(label_columns=("tags",)), Limits(), "train")
            header = ["Rows", "Six SVM fits", "Ours", *["With the encoder"] * bool(options.encoder)]
            print_table(name, header, list(beside_the_script(pool.examples(), options.encoder)))
        if options.sweep:
            header = ["Growing", "Size: CPU s", "Largest fall"]
            print_table("Sweep", header, [])
            for name, sizes, make in series(options.data):
                times = [seconds(partial(ours, make(size))) for size in sizes]
                cells = ", ".join(
                    f"{size:,}: {own:.1f}" for size, own in zip(sizes, times, strict=True)
                )
                fall = max(0, *(1 - later / own for own, later in pairwise(times)))
                print(f"| {name} | {cells} | {fall:.0%} |", flush=True)


if __name__ == "__main__":
    main()
