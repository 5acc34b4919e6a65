import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from app.api.metrics import Predicted, ServiceMetrics
from tests.service.support import generated


def samples(text):
    families = text_string_to_metric_families(text)
    return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def test_each_model_s_figures_are_those_of_its_replies(service, http):
    rows = generated()
    service.train("watched", algorithm="br", params={"calibrate": True}, **rows)
    strange = [[1e6] * len(rows["features"][0])]
    batches = rows["features"][:3], strange, rows["features"] * 8  # the last goes to the pool
    replies = [service.predict("watched", batch, accept=0.3)["predictions"] for batch in batches]
    answers = [answer for reply in replies for answer in reply]
    confidence = np.array([answer["confidence"] for answer in answers])

    found = samples(http.get("/metrics").text)

    assert found["labelset_model_rows_total", "watched"] == len(answers)
    for flag in ("accepted", "unfamiliar"):
        assert (
            found[f"labelset_model_{flag}_rows_total", "watched"]
            == sum(a[flag] for a in answers)
            > 0
        )
    assert found["labelset_model_confidence_sum", "watched"] == pytest.approx(confidence.sum())
    for bound in ("0.5", "0.9", "+Inf"):
        counted = found["labelset_model_confidence_bucket", bound, "watched"]
        assert counted == (confidence <= float(bound)).sum()


def test_the_number_of_series_is_bounded():
    metrics = ServiceMetrics(lambda: 0, None)
    metrics.count_rows([Predicted(f"m{n}", 1, 0, 0, np.array([np.nan])) for n in range(150)])
    found = samples(metrics.render(None).decode())

    rows = {key[1]: value for key, value in found.items() if key[0] == "labelset_model_rows_total"}
    assert (len(rows), rows["(other)"]) == (101, 50)
