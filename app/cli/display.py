"""Models, datasets, jobs and their results, laid out for a person."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from itertools import islice
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from app.cli.console import note, printable
from app.metric_names import METRIC_NAMES, RANKING_METRICS, verdict
from labelset.predictions import columns_of
from labelset.replies import Document, JobReply, reference

_ROWS_SHOWN = 40


def show_rows(rows: Iterable[Document], advice: str = "Write them all to a file with -o.") -> None:
    rows = iter(rows)
    shown = list(islice(rows, _ROWS_SHOWN))
    if not shown:
        print("None.")
        return
    columns = columns_of(shown)
    show(columns, [[row.get(name) for name in columns] for row in shown])
    if more := sum(1 for _ in rows):
        note(f"... and {more:,} more rows. {advice}")


def show_models(models: list[Document]) -> None:
    rows = [
        (m["name"], m["version"], m["algorithm"], _aliases(m), _local_time(m["created_at"]))
        for m in models
    ]
    show(("Name", "Latest", "Algorithm", "Aliases", "Created"), rows)


def show_model(model: Document) -> None:
    rules = {name: rule for name, rule in (model.get("rules") or {}).items() if rule}
    show_facts(
        {
            "Model": "name" in model and reference(model),
            "Versions": abridged([str(number) for number in reversed(model.get("versions", ()))]),
            "Aliases": _aliases(model),
            "Algorithm": recipe(model["algorithm"], model["params"]),
            "Trained": f"{_local_time(model['trained_at'])}, in {model['fit_seconds']:.2f} s",
            "Dataset": model.get("dataset") and "{name}@{revision}".format(**model["dataset"]),
            "Encoder": model.get("encoder") and model["encoder"]["name"],
            **_data_facts(model["data"]),
            "Rules": ", ".join(
                f"{name} ({len(rule):,})" if isinstance(rule, list) else f"{name}={rule}"
                for name, rule in rules.items()
            ),
            "Order": abridged(model["order"] or []),
        }
    )
    if model["scores"]:
        show_scores("Held out", model["scores"])


def show_scores(heading: str, scores: Document) -> None:
    show((heading, "Score"), [(METRIC_NAMES[metric], score) for metric, score in scores.items()])


def show_datasets(datasets: list[Document]) -> None:
    rows = [
        (d["name"], d["revision"], f"{d['rows']:,}", len(d["columns"]), len(d["labels"]))
        for d in datasets
    ]
    show(("Name", "Revision", "Rows", "Columns", "Labels"), rows)


def show_dataset(dataset: Document) -> None:
    columns = [f"{c['name']} ({c['type']})" if c["type"] else c["name"] for c in dataset["columns"]]
    show_facts(
        {
            "Dataset": f"{dataset['name']}@{dataset['revision']}",
            "Rows": f"{dataset['rows']:,}",
            "Unlabelled": dataset.get("unlabelled_rows") and f"{dataset['unlabelled_rows']:,}",
            "Columns": abridged(columns),
            "Id column": dataset["id_column"],
            "Labels": f"{len(dataset['labels']):,} ({abridged(dataset['labels'])})",
            "Locked": dataset.get("locked"),
        }
    )


def show_jobs(jobs: Sequence[Mapping[str, Any]]) -> None:
    rows = [
        (
            job["id"],
            f"{job['kind']} {job['name'] or abridged(job['algorithms'])}",
            job["status"],
            "{done}/{total}".format(**job["progress"]),
            _local_time(job["created_at"]),
        )
        for job in jobs
    ]
    show(("Job", "Task", "Status", "Progress", "Created"), rows)


def show_data(data: Document) -> None:
    show_facts(_data_facts(data))


def recipe(algorithm: str, params: Document) -> str:
    return " ".join([algorithm, *(f"{key}={json.dumps(value)}" for key, value in params.items())])


def _data_facts(data: Document) -> dict[str, str]:
    skipped = f", {data['rows_left_out']:,} left out" if data["rows_left_out"] else ""
    if unlabelled := data.get("unlabelled_rows"):
        skipped += f", and {unlabelled:,} unlabelled"
    labels = f"{len(data['labels']):,} ({abridged(data['labels'])})"
    if sets := data["distinct_label_sets"]:
        labels += f", {data['label_cardinality']:.2f} a row in {sets:,} distinct sets"
    return {
        "Rows": f"{data['rows']:,} from {data['format']}{skipped}",
        "Features": _features(data),
        "Labels": labels if data["labels"] else "",
        "Left out": abridged([f"{c['column']} ({c['reason']})" for c in data["columns_left_out"]]),
    }


def _features(data: Document) -> str:
    """Counts by type. Of a wide table, only the first columns' types are listed."""
    named: dict[str, list[str]] = {}
    for name, kind in data["feature_types"].items():
        if kind != "numeric":
            named.setdefault(kind, []).append(name)
    counts = {kind: len(names) for kind, names in named.items()}
    counts["categorical"] = data["categorical_features"]
    counts = {"numeric": data["features"] - sum(counts.values()), **counts}
    return ", ".join(
        f"{count:,} {kind}" + (f" ({abridged(named[kind])})" if kind in named else "")
        for kind, count in counts.items()
        if count
    )


def _aliases(model: Document) -> str:
    return ", ".join(f"{alias}={version}" for alias, version in model.get("aliases", {}).items())


def _local_time(stamp: str) -> str:
    return f"{datetime.fromisoformat(stamp).astimezone():%Y-%m-%d %H:%M}"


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
            show_drift(result)
        case "evaluate" if "ranking" in result:
            _show_ranking(result)
        case "evaluate":
            show_scoring(result, model, reference(result.get("baseline")))
        case "draft":
            print("Retrained the dataset's draft.")
        case "calibrate":
            print(f"Added {model}, whose confidence and guarantees rest on these rows.")


def show_scoring(result: Document, model: str, baseline: str | None) -> None:
    if baseline:
        _show_comparison(result, model, baseline)
        return
    show_scores("Metric", result["scores"])
    rows = [(label, *metrics.values()) for label, metrics in result["per_label"].items()]
    show(("Label", "Precision", "Recall", "F1", "Rows"), rows)


def _show_comparison(result: Document, model: str, baseline: str) -> None:
    rows = [
        (
            METRIC_NAMES[metric],
            result["scores"][metric],
            result["scores"][metric] - change["difference"],
            f"{change['difference']:+.3f}",
            f"{change['low']:+.3f} to {change['high']:+.3f}",
            verdict(metric, change["low"], change["high"]),
        )
        for metric, change in result["comparison"].items()
    ]
    show(("Metric", model, baseline, "Difference", "95% interval", "Verdict"), rows)


def show_drift(result: Document) -> None:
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


_MOST_NAMES = 12
_PIPED_WIDTH = 1_000


def show(headings: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> None:
    lines = [[Text(printable(_text(cell))) for cell in row] for row in rows]
    titles = headings or [""] * len(lines[0])
    columns = [Column(Text(printable(title)), overflow="fold") for title in titles]
    style = box.SIMPLE_HEAD if headings else None
    table = Table(*columns, box=style, show_header=bool(headings), show_edge=False, pad_edge=False)
    for line in lines:
        table.add_row(*line)
    console = Console() if Console().is_terminal else Console(width=_PIPED_WIDTH)
    console.print(table)
    console.print()


def show_facts(facts: Mapping[str, object]) -> None:
    """A name and a value on each line. Empty values are left out."""
    show(None, [(name, value) for name, value in facts.items() if value])


def abridged(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_NAMES]) + (", ..." if len(names) > _MOST_NAMES else "")


def _text(cell: object) -> str:
    match cell:
        case None:
            return "-"
        case bool():
            return str(cell).lower()
        case float():
            return f"{cell:.3f}"
        case list():
            return "|".join(cell)
    return str(cell)
