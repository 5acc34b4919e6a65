"""Finding the rows that are probably mislabelled."""

from collections.abc import Sequence
from itertools import compress
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from app.jobs.tasks import Submission, TaskResult
from app.services.recipes import Recipe
from app.services.results import AuditResult, Suspect
from app.services.sources import Source
from app.services.tasks.base import JobInput, JobKind
from app.services.tasks.draft import JobDraft
from app.services.tasks.learning import LearningOptions, LearningTask, read_training_rows
from core.arrays import to_dense
from core.evaluation import audit
from core.monitor import Monitor
from core.state import State


class AuditOptions(LearningOptions, Recipe):
    limit: int = Field(100, ge=1, le=100_000)
    """The most rows to list."""


def prepare_audit(draft: JobDraft, source: Source, options: AuditOptions) -> Submission:
    recipe = options.completed()
    dataset, encoder, memory = read_training_rows(draft, source, options, [recipe])
    task = AuditTask(
        recipe=recipe, limit=options.limit, seed=options.seed, rules=options.rules, encoder=encoder
    )
    rows = np.arange(len(dataset)) if dataset.source_rows is None else dataset.source_rows
    return draft.submission(task, dataset, memory, State({"ids": dataset.ids}, {"rows": rows}))


class AuditTask(LearningTask):
    job_kind: ClassVar[JobKind] = "audit"

    kind: Literal["audit"] = "audit"
    recipe: Recipe
    seed: int
    limit: int

    @property
    def algorithms(self) -> list[str]:
        return [self.recipe.algorithm]

    def finish(self, job: JobInput, parts: Sequence[State], monitor: Monitor) -> TaskResult:
        estimator, examples = self.recipe.estimator(self.seed), job.examples(self.encoder)
        found = audit(estimator, examples, self.limit, self.compiled_rules(job.schema), monitor)
        ids, places = job.rows.extra.document["ids"], job.rows.extra.arrays["rows"]
        labels, given = job.schema.labels, to_dense(examples.targets[found.rows])
        suspects = [
            Suspect(
                row=int(places[row]) + 1,
                id=ids[row] if ids else None,
                given=list(compress(labels, given[rank])),
                suggested=list(compress(labels, found.suggested[rank])),
                score=found.scores[rank],
            )
            for rank, row in enumerate(found.rows)
        ]
        return TaskResult({"result": AuditResult(suspects=suspects).model_dump(mode="json")})
