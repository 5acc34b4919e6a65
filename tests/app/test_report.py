import re
from dataclasses import replace
from datetime import UTC, datetime
from html.parser import HTMLParser
from itertools import compress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from app.pages.charts import AcceptanceCurve, Axis, Guarantees, OrderSearchTrace, Reliability
from app.pages.rendering import percent, threshold
from app.pages.structure import Graph, arms_of
from app.pages.views import overview, report
from app.services.models import ModelSummary
from app.serving.cache import LoadedModel
from core.algorithms.auto.stack import Candidate, Selected
from core.algorithms.cutset.network import or_tree_of
from core.examples import Examples
from core.frame import Frame, Texts, objects
from core.query.rules import Rules
from core.query.types import Query
from labelset.model_file import ModelCard
from labelset.names import ModelVersion
from labelset.tables.parsed import DataSummary, ParsedRows
from labelset.tables.schema import Feature, Reading, Schema
from tests.core.support import VARIANTS, generated, make

HOSTILE = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "</title></svg><b>$\\frac{1}{2}$ &amp; {{ 7 * 7 }}",
    "bell\x07 \u202eflip",
]
SHOWN = [*HOSTILE[:3], r"bell\x07 \u202eflip"]


class Document(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(page.html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, text):
        if self.elements and self.elements[-1][0] != "style":
            self.texts.append(text)

    @property
    def text(self):
        return " ".join("".join(self.texts).split())

    @property
    def outline(self):
        return [(tag, list(attributes)) for tag, attributes in self.elements]

    def values(self, attribute):
        return [given[attribute] for _, given in self.elements if attribute in given]


def trained(variant, data=None, names=None, categories=None, **params):
    """`names` serves features and labels alike; `categories` are those of the first feature."""
    values, labels = data or generated(rows=200, features=4)
    names = names or [f"n{number}" for number in range(max(values.shape[1], labels.shape[1]))]
    features = [Feature(name) for name in names[: values.shape[1]]]
    features[0] = Feature(names[0], categories)
    schema = Schema(tuple(features), tuple(names[: labels.shape[1]]))
    estimator = make(variant, **params).fit(values, labels, categorical=schema.categorical)
    card = ModelCard(
        algorithm=VARIANTS[variant][0],
        params=params,
        seed=0,
        columns=schema,
        data=DataSummary.of(ParsedRows(schema, Frame(values), labels, "json")),
        fingerprint="0",
        warnings=[],
        trained_at=datetime.now(UTC),
        fit_seconds=0,
        release="0",
    )
    return LoadedModel(card, estimator.model_, version=ModelVersion("tried", 1))


def renamed(loaded, names):
    schema = Schema(tuple(map(Feature, names)), tuple(names))
    return replace(
        loaded, card=loaded.card.model_copy(update={"columns": schema, "warnings": names})
    )


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_algorithm_has_a_report_that_refers_to_nothing_outside(variant):
    loaded = trained(variant, calibrate=True)
    page = Document(report(loaded))

    assert f"{loaded.model.held_out.scores.exact_match:.1%}" in page.text
    assert {"summary", "scores", "confidence", "dependencies"} < set(page.values("id"))
    assert not page.values("src")
    assert set(page.values("href")) == {"data:,", "../../", "../../docs"}
    assert not re.search(r"\b(nan|inf|None)\b|url\(|@import", report(loaded).html)


@pytest.mark.parametrize(
    ("variant", "parts"),
    [
        ("br", set()),
        ("rcnet-deep", {"tree"}),
        ("pcc", {"chain"}),
        ("m2cc", {"chain", "search"}),
        ("auto", {"chain", "candidates"}),
    ],
)
def test_a_report_has_the_parts_that_apply(variant, parts):
    found = set(Document(report(trained(variant))).values("id"))
    assert found & {"tree", "chain", "search", "candidates"} == parts


def test_a_part_with_no_data_says_how_to_get_it():
    text = Document(report(trained("br"))).text
    assert text.count('Train again with "params": {"calibrate": true}') == 2
    assert "ties no label to another" in text
    assert "rcnet and cnet grow one" in Document(report(trained("chow_liu"))).text

    noise = np.random.default_rng(0).random((30, 44))
    hopeless = trained("br", (noise[:, :4].astype(np.float32), noise[:, 4:] > 0.5), calibrate=True)
    assert "No held-out row had its whole set right" in Document(report(hopeless)).text


@pytest.mark.parametrize("variant", ["auto", "m2cc", "rcnet", "cdn"])
def test_two_rows_of_one_label_are_enough_for_a_report(variant):
    data = np.array([[0], [1]], np.float32), np.ones((2, 1), bool)
    assert "1 label from 2 rows" in Document(report(trained(variant, data, calibrate=True))).text


@pytest.mark.parametrize("variant", ["cnet-labels", "m2cc"])
def test_names_stay_text(variant):
    loaded = trained(variant, calibrate=True)
    tame, hostile = (Document(report(renamed(loaded, n))) for n in (list("abcd"), HOSTILE))

    assert hostile.outline == tame.outline
    assert hostile.values("title") == [SHOWN["abcd".index(n)] for n in tame.values("title")] != []
    assert all(name in hostile.texts for name in SHOWN)
    assert not re.search("[\x07\u202e]", report(renamed(loaded, HOSTILE)).html)


def test_the_arms_send_each_row_to_a_leaf_with_that_share_of_the_rows():
    values, labels = generated(rows=600, features=6)
    values[:, 0] = np.digitize(values[:, 0], [-1, 1])
    categories = ("a", "b", "c")
    loaded = trained("rcnet-deep", (values, labels), categories=categories)
    columns = dict(zip(loaded.card.columns.positions, values.T, strict=True))
    columns["n0"] = np.array(categories)[columns["n0"].astype(int)]
    tests = {">": np.greater, "<=": np.less_equal, "=": np.equal, "!=": np.not_equal}

    def count_leaves(arms, left):
        leaves = 0
        for name, condition, share, inner, _ in arms:
            taken = left.copy()
            if condition:
                taken &= tests[condition.operator](columns[name], condition.operand)
            assert share == pytest.approx(taken.mean())
            leaves, left = leaves + (count_leaves(inner, taken) if inner else 1), left & ~taken
        return leaves

    network = loaded.model.predictor
    arms = arms_of(or_tree_of(network).root, loaded.card.columns)
    assert count_leaves(arms, np.ones(600, bool)) == len(network.branches) > 3


@pytest.fixture(scope="module")
def recalibrated():
    """A model whose record is of 1,000 fresh rows, with those rows and which it gets right."""
    values, labels = generated(rows=1300, features=4)
    loaded = trained("pcc", (values[:300], labels[:300]))
    model = loaded.model.recalibrated(Examples.checked(values[300:], labels[300:]))
    correct = (model.answer(values[300:]).sets == labels[300:]).all(axis=1)
    return replace(loaded, model=model), values[300:], correct


def test_the_confidence_charts_agree_with_the_rows_behind_them(recalibrated):
    loaded, values, correct = recalibrated
    held_out, confidence = loaded.model.held_out, loaded.model.answer(values).confidence

    for lowest, accepted, accuracy in AcceptanceCurve.of(held_out).cutoffs:
        above = confidence >= lowest - 1e-9
        assert (accepted, accuracy) == pytest.approx((above.mean(), correct[above].mean()))
    tenths = confidence.argsort().reshape(10, -1)
    for group, rows in zip(Reliability.of(held_out).groups, tenths, strict=True):
        assert group == pytest.approx((100, confidence[rows].mean(), correct[rows].mean()))
        wilson = binomtest(correct[rows].sum(), 100).proportion_ci(method="wilson")
        assert group.interval == pytest.approx(tuple(wilson), abs=1e-4)


def test_each_guaranteed_level_is_shown_with_the_share_that_it_accepts(recalibrated):
    loaded, values, _ = recalibrated
    text, listed = Document(report(loaded)).text, Guarantees.of(loaded.model.held_out).listed

    assert len(listed) > 2
    for cutoff in listed:
        accepted = loaded.model.answer(values, Query(accept=cutoff.level)).accepted
        assert cutoff.share == pytest.approx(accepted.mean(), abs=0.02)  # less unfamiliar rows
        assert f"{cutoff.level:g} {percent(cutoff.share)}" in text


def test_a_model_without_guarantees_says_how_to_get_them(recalibrated):
    loaded, _, _ = recalibrated
    older = replace(loaded.model, held_out=replace(loaded.model.held_out, acceptances=()))
    assert "labelset calibrate" in Document(report(replace(loaded, model=older))).text


def test_each_level_of_precision_is_shown_with_the_labels_that_it_applies(recalibrated):
    loaded, values, _ = recalibrated
    applied = loaded.model.answer(values, Query(precision=0.9)).applied
    assert f"0.9 {applied.sum(axis=1).mean():.2f} " in Document(report(loaded)).text


def test_the_report_of_too_few_rows_says_how_many_it_takes():
    values, labels = generated(15)
    model = make("br", calibrate=True).fit(values, labels).model_
    text = Document(report(replace(trained("br"), model=model))).text
    assert "takes 22 distinct labelled rows, and the model has 15" in text
    assert "Ask for" not in text


def test_the_report_scores_no_labels_on_the_rows_that_it_scores_the_model_on():
    loaded, (values, labels) = trained("br"), generated(300, features=4, seed=5)
    labels[:, :2] = False
    text = Document(
        report(replace(loaded, model=loaded.model.recalibrated(Examples(values, labels))))
    ).text
    assert f"giving a label would get {percent(1 - labels.mean(), 1)}" in text


@given(st.floats(0, 1))
def test_a_threshold_is_rounded_down_and_never_to_one(confidence):
    shown = float(threshold(confidence))
    assert confidence - 1e-3 <= shown <= confidence
    assert 0 < 1 - shown <= 1.1 * (1 - confidence) + 1e-15


def test_rules_are_listed_and_only_further_ones_are_suggested():
    given = Rules(4, implies=((0, 1), (1, 2)), max_labels=3)
    found = Rules(4, implies=((0, 2), (3, 2)), min_labels=1, max_labels=3)
    loaded = trained("br")
    model = replace(loaded.model, rules=given, suggested_rules=found)

    obeyed, suggested = Document(report(replace(loaded, model=model))).text.split("Suggested")

    assert all(rule in obeyed for rule in ("n0 implies n1", "at most 3 labels"))
    assert all(rule in suggested for rule in ("n3 implies n2", "at least 1 label"))
    assert not any(rule in suggested for rule in ("n0 implies n2", "at most 3"))
    assert '{"implies":[["n0","n1"],["n1","n2"],["n3","n2"]],"min_labels":1,"max_' in suggested


@pytest.mark.parametrize("variant", ["br", "rcnet-deep"])
def test_a_report_names_the_words_of_a_text_column(variant):
    values, labels = generated(rows=200, features=4)
    loaded, words = trained(variant), [f"word{number}" for number in range(labels.shape[1])]
    texts = Texts(objects([" ".join(["hello", *compress(words, row)]) for row in labels]))
    model = make(variant).fit_examples(Examples(0 * values, labels, typed={3: texts}))
    schema = loaded.card.columns
    features = (*schema.features[:3], Feature("note", reading=Reading("text")))
    card = loaded.card.model_copy(update={"columns": replace(schema, features=features)})

    text = Document(report(replace(loaded, card=card, model=model))).text

    assert "Numbersn0, n1, n2 Textnote" in text
    assert re.search("n0 (hello )?word0" if variant == "br" else "if note has .*word", text)


def test_a_better_candidate_that_was_not_kept_says_why():
    candidates = [
        Candidate(name, "expert", "", loss, is_kept)
        for name, loss, is_kept in [
            ("a", 1, True),
            ("b", 2, False),
            ("c", 3, True),
            ("d", 4, False),
        ]
    ]
    loaded = trained("br")
    model = replace(loaded.model, predictor=Selected(loaded.model.predictor, tuple(candidates), 9))
    text = Document(report(replace(loaded, model=model))).text
    assert re.findall(r"(\w) Better alone than one that was kept", text) == ["b"]


def test_a_report_on_many_labels_lists_only_the_commonest():
    labels = np.random.default_rng(0).random((40, 400)) < 0.1
    loaded = trained("br", (generated(rows=40, features=4)[0], labels), calibrate=True)
    assert "Only the first 300 are listed" in Document(report(loaded)).text


def test_a_crowded_graph_keeps_its_strongest_ties():
    strengths = np.triu(np.random.default_rng(0).normal(size=(174, 174)), 1)
    strengths += strengths.T
    graph = Graph.of(strengths, range(174))

    assert len(graph.labels) <= 24
    assert abs(graph.arcs[0].strength) == np.abs(strengths).max()
    for upper, lower, strength in graph.arcs:
        assert strengths[graph.labels[upper], graph.labels[lower]] == strength


def test_the_search_curve_steps_up_at_each_swap_that_was_kept():
    search = OrderSearchTrace.of(np.log([0.2, 0.2, 0.25, 0.25, 0.3, 0.3]).tolist())
    assert [place for place, _ in search.staircase] == [0, 2, 2, 4, 4, 5]
    assert search.improvement == pytest.approx(0.5)


@given(st.floats(-1000, 1000), st.floats(0, 1000))
def test_an_axis_covers_its_values_with_a_few_distinct_ticks(low, span):
    axis = Axis.covering(low, low + span)
    assert 0 <= axis.place(low) <= axis.place(low + span) <= 100
    assert 2 <= len({tick.text for tick in axis.ticks}) == len(axis.ticks) <= 7


def test_a_share_is_not_rounded_to_all_or_nothing():
    assert [percent(s) for s in (0, 0.001, 0.5, 0.999, 1)] == ["0%", "<1%", "50%", ">99%", "100%"]


def test_the_overview_says_when_jobs_cannot_be_listed_and_where_more_models_are():
    assert "cannot be reached" in Document(overview([], None, None)).text
    now = datetime.now(UTC)
    model = ModelSummary(
        name="a", version=2, algorithm="br", created_at=now, versions=[1, 2], aliases={}
    )
    links = Document(overview([model], "a", [])).values("href")
    assert {"models/a@1/report", "models/a@2/report", "?cursor=a"} < set(links)
