"""Explanations of models that read text, dates and lists."""

from datetime import date, timedelta

import numpy as np
import pytest

TYPES = {"note": "text", "day": "date", "places": "list"}
ROW = {"note": "Please refund my order", "day": "2024-03-03", "places": ["fi", "np"]}


def train(service, name, **fields):
    """Generated rows, in which a word, a weekday and an item each bring one label."""
    random, rows, labels = np.random.default_rng(0), [], []
    for money, weekend, remote in (random.random((300, 3)) < 0.4).tolist():
        words = [
            *random.choice(["please", "my", "order", "today", "thanks"], 3),
            *["refund"] * money,
        ]
        offset = 7 * int(random.integers(100)) + (6 if weekend else int(random.integers(6)))
        places = [
            str(random.choice(["fi", "de"])),
            "np" if remote else str(random.choice(["se", "no"])),
        ]
        rows.append([" ".join(words), str(date(2023, 1, 2) + timedelta(offset)), places])
        labels.append([int(money), int(weekend), int(remote)])
    service.train(
        name,
        features=rows,
        feature_names=list(TYPES),
        feature_types=TYPES,
        labels=labels,
        label_names=["money", "weekend", "remote"],
        **fields,
    )
    (prediction,) = service.predict(name, [ROW], explain=True)["predictions"]
    return prediction["explanation"]


@pytest.mark.parametrize("algorithm", ["br", "ecc"])
def test_a_factor_s_value_is_the_word_the_weekday_or_the_item(service, algorithm):
    reasons = train(service, f"terms-{algorithm}", algorithm=algorithm)["labels"]
    heaviest = {label: reason["for"][0] for label, reason in reasons.items()}
    assert {label: (f["name"], f["value"]) for label, f in heaviest.items()} == {
        "money": ("note", "refund"),
        "weekend": ("day", "Sunday"),
        "remote": ("places", "np"),
    }


def test_a_path_says_which_terms_a_row_has_and_lacks(service):
    path = train(service, "terms-path", algorithm="rcnet", params={"min_split_share": 0.1})["path"]
    of_text = [step for step in path if step["name"] == "note"]
    assert of_text
    for step in of_text:
        is_present = step["operand"] in f" {ROW['note'].lower()} "
        assert (step["value"], step["operator"]) == (ROW["note"], "has" if is_present else "lacks")
