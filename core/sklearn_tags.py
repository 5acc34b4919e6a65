"""What scikit-learn asks an estimator about itself, answered without importing it."""

from types import SimpleNamespace


def multi_label_tags() -> SimpleNamespace:
    """Has the fields of `sklearn.utils.Tags`."""
    return SimpleNamespace(
        estimator_type="classifier",
        target_tags=SimpleNamespace(
            required=True,
            one_d_labels=False,
            two_d_labels=True,
            positive_only=False,
            multi_output=True,
            single_output=False,
        ),
        classifier_tags=SimpleNamespace(poor_score=False, multi_class=False, multi_label=True),
        transformer_tags=None,
        regressor_tags=None,
        array_api_support=False,
        no_validation=False,
        non_deterministic=False,
        requires_fit=True,
        _skip_test=False,
        input_tags=SimpleNamespace(
            one_d_array=False,
            two_d_array=True,
            three_d_array=False,
            sparse=True,
            categorical=False,
            string=False,
            dict=False,
            positive_only=False,
            allow_nan=True,
            pairwise=False,
        ),
    )
