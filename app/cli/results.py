"""What a job found, laid out for a person."""

from app.cli.layout import show
from app.cli.tables import recipe, show_rows, show_scores
from app.metric_names import METRIC_NAMES, RANKING_METRICS, verdict
from labelset.replies import Document, JobReply, reference

_SEE_ALL = "See them all with --json."


def show_result(job: JobReply) -> None:
    model, result = reference(job["model"]), job["result"]
    match job["kind"]:
        case "train":
            print(f"Trained {model} with {job['algorithms'][0]}.")
        case "audit":
            print("Rows that may be mislabelled, most doubtful first:")
            show_rows(result["suspects"])
        case "drift":
            _show_drift(result)
        case "evaluate" if "ranking" in result:
            _show_ranking(result)
        case "evaluate" if result.get("comparison"):
            _show_comparison(model, result)
        case "evaluate":
            show_scores("Metric", result["scores"])
            rows = [(label, *metrics.values()) for label, metrics in result["per_label"].items()]
            show(("Label", "Precision", "Recall", "F1", "Rows"), rows)
        case "calibrate":
            print(f"Added {model}, whose confidence and guarantees rest on these rows.")


def _show_comparison(model: str, result: Document) -> None:
    baseline = reference(result["baseline"])
    rows = [
        (
            METRIC_NAMES[metric],
            result["scores"][metric],
            result["scores"][metric] - gap["difference"],
            f"{gap['difference']:+.3f}",
            f"{gap['low']:+.3f} to {gap['high']:+.3f}",
            verdict(metric, gap["low"], gap["high"]),
        )
        for metric, gap in result["comparison"].items()
    ]
    show(("Metric", model, baseline, "Difference", "95% interval", "Verdict"), rows)


def _show_drift(result: Document) -> None:
    columns = result["columns"]
    drifted = sum(column["drifted"] for column in columns)
    print(f"{drifted:,} of {len(columns):,} columns have drifted from training. Worst first:")
    show_rows(columns, _SEE_ALL)
    print("The share of rows with each label, as expected from training and as predicted here:")
    show_rows(result["labels"], _SEE_ALL)
    print(f"{result['unfamiliar']:.1%} of the rows are unlike the training rows.")


def _show_ranking(result: Document) -> None:
    ranking, objective = result["ranking"], result["objective"]
    others = [metric for metric in RANKING_METRICS if metric != objective]
    rows = [
        (
            _distinct_name(entry, ranking),
            f"{entry['scores'][objective]:.3f}±{entry['spread'][objective]:.3f}",
            *(entry["scores"][metric] for metric in others),
            f"{entry['fit_seconds']:.2f}",
        )
        for entry in ranking
    ]
    print(f"Means over {result['folds']} folds, best first:")
    show(("Algorithm", *(METRIC_NAMES[metric] for metric in (objective, *others)), "Fit s"), rows)


def _distinct_name(entry: Document, ranking: list[Document]) -> str:
    """With the parameters that tell it from other entries of the same algorithm."""
    twins = [other["params"] for other in ranking if other["algorithm"] == entry["algorithm"]]
    params = {k: v for k, v in entry["params"].items() if any(twin[k] != v for twin in twins)}
    return recipe(entry["algorithm"], params)
