"""Tag a table on Spark's workers. Needs `pip install pyspark`, and labelset on every worker."""

from pathlib import Path

from pyspark.sql import SparkSession

import labelset

examples = Path(__file__).parents[1]
model = labelset.fit(examples / "tickets.csv", label_columns="tags", ignore_columns="id")


def tag(batches):
    for batch in batches:  # Spark sends each worker the pickled model
        answers = model.predict(batch, keep_columns="id")
        yield from answers.select(["id", "labels", "confidence"]).to_batches()


spark = SparkSession.builder.master("local[2]").getOrCreate()
tickets = spark.read.csv(str(examples / "new-tickets.csv"), header=True).repartition(2)
tagged = tickets.mapInArrow(tag, "id string, labels array<string>, confidence double")
tagged.orderBy("id").show(3)
