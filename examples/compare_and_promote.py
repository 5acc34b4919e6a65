"""Find the best algorithm for the generated tickets, train it, and give it an alias."""

from pathlib import Path

from labelset import Client

client, tickets = Client(), Path(__file__).with_name("tickets.csv")

job = client.evaluate(tickets, label_columns="tags", algorithms=["br", "pcc", "rcnet"], folds=3)
ranking = job["result"]["ranking"]
for entry in ranking:
    print(f"{entry['algorithm']:6} exact match {entry['scores']['exact_match']:.3f}")

best = ranking[0]["algorithm"]
model = client.train(tickets, name="best-tickets", label_columns="tags", algorithm=best)["model"]
client.promote(model, "production")
print(f"best-tickets@production is now version {model['version']}, trained with {best}")
