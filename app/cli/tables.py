"""Models, datasets, jobs and predictions, laid out for a person."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from app.cli.console import note
from app.cli.layout import abridged, show, show_facts
from app.metric_names import METRIC_NAMES
from labelset.predictions import columns_of
from labelset.replies import Document, reference

_ROWS_SHOWN = 40


def show_rows(rows: list[Document], advice: str = "Write them all to a file with -o.") -> None:
    if not rows:
        print("None.")
        return
    columns = columns_of(rows[:_ROWS_SHOWN])
    show(columns, [[row.get(name) for name in columns] for row in rows[:_ROWS_SHOWN]])
    if len(rows) > _ROWS_SHOWN:
        note(f"... and {len(rows) - _ROWS_SHOWN:,} more rows. {advice}")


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
            "Model": reference(model),
            "Versions": abridged([str(version) for version in reversed(model["versions"])]),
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
            "Columns": abridged(columns),
            "Id column": dataset["id_column"],
            "Labels": f"{len(dataset['labels']):,} ({abridged(dataset['labels'])})",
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
    labels = (
        f"{len(data['labels']):,} ({abridged(data['labels'])}), "
        f"{data['label_cardinality']:.2f} a row in {data['distinct_label_sets']:,} distinct sets"
    )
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
    return ", ".join(f"{alias}={version}" for alias, version in model["aliases"].items())


def _local_time(stamp: str) -> str:
    return f"{datetime.fromisoformat(stamp).astimezone():%Y-%m-%d %H:%M}"
