"""The whole loop: train, accept, review, add the corrections, retrain, compare and promote."""

import csv
from pathlib import Path

from labelset import Client

client, here = Client(), Path(__file__).parent

client.add_rows("helpdesk", here / "tickets.csv", label_columns="tags", id_column="id")
client.promote(client.train(dataset="helpdesk", name="helpdesk")["model"])

todo = client.review(here / "new-tickets.csv", model="helpdesk@production", accept=0.95)
print(f"{len(todo)} new tickets were not accepted, and need a review.")

# The generated tickets' true tags stand in for the person who would correct them.
with (here / "new-tickets-tags.csv").open() as file:
    truth = {row["id"]: row["tags"].split("|") for row in csv.DictReader(file)}
for row in todo:
    row |= {"labels": truth[row["id"]], "reviewed": True}
print("The dataset now has", client.add_rows("helpdesk", todo)["rows"], "rows.")

new = client.train(dataset="helpdesk", name="helpdesk")["model"]
job = client.evaluate(here / "test-tickets.csv", model=new, baseline="helpdesk@production")
change = job["result"]["comparison"]["exact_match"]
print("Exact match changed by {difference:+.3f} ({low:+.3f} to {high:+.3f}).".format(**change))
if change["high"] >= 0:  # it has learned from more rows, and is not clearly worse
    print("Promoted version", client.promote(new)["version"])
