import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from core.algorithms.chains.logistic import Design, fit_logistic
from tests.core.support import generated


@pytest.mark.parametrize("columns", [1, 4])
def test_case_weights_match_scikit_learn_s(columns):
    values, labels = generated(300)
    case_weights = np.random.default_rng(0).choice([0, 0.5, 3], (300, columns))
    design = Design(np.column_stack([values, np.ones(300, np.float32)]))
    penalties = np.vstack([np.full((6, 4), 2), np.zeros(4)], dtype=np.float32)

    weights = fit_logistic(design, labels, penalties, case_weights=case_weights, tolerance=1e-5)

    for link, ours in enumerate(weights.T):
        theirs = LogisticRegression(C=0.5, tol=1e-9)
        theirs.fit(values, labels[:, link], sample_weight=case_weights[:, link % columns])
        np.testing.assert_allclose(ours, [*theirs.coef_[0], *theirs.intercept_], atol=5e-3)
