"""Train on generated support tickets, then tag a new one. Start `labelset serve` first."""

from pathlib import Path

from labelset import Client

client = Client()
job = client.train(Path(__file__).with_name("tickets.csv"), name="tickets", label_columns="tags")
print("Trained", job["model"])

ticket = {"text": "I was charged twice. Help, ASAP!", "channel": "chat", "opened": "2025-06-02"}
(prediction,) = client.predict([ticket], model="tickets")["predictions"]
print(f"{prediction['labels']} with confidence {prediction['confidence']:.2f}")
