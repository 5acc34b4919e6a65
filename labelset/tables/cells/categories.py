"""A cell's place among the categories of a feature."""

from bisect import bisect_left
from collections.abc import Collection

from labelset.messages import listing, show
from labelset.tables.spelling import category_name


def find_category(word: str, categories: tuple[str, ...]) -> int | None:
    """The word as written comes first, as an older model may know it in several spellings."""
    place = _place(word, categories)
    return _place(category_name(word), categories) if place is None else place


def unseen_warning(name: str, words: Collection[str]) -> str:
    return (
        f"Feature {show(name)} has categories not met in training, read as missing: "
        f"{listing(words)}."
    )


def _place(name: str, categories: tuple[str, ...]) -> int | None:
    place = bisect_left(categories, name)
    return place if place < len(categories) and categories[place] == name else None
