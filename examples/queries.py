"""What else a model can be asked. Start `labelset serve --demo` first."""

from labelset import Client

client = Client()


def ask(**query):
    photograph = {"glare": 0.5, "people": 4, "hue": "red"}
    return client.predict([photograph], model="demo", **query)["predictions"][0]


best = ask(top_k=3, marginals=True)
for answer in (best, *best["alternatives"]):
    print(f"{answer['probability']:.2f}", answer["labels"])
print("Each label alone:", {label: round(p, 2) for label, p in best["marginals"].items()})
print("Once someone has ruled out a beach:", ask(known_labels=[{"beach": False}])["labels"])
print("The best set for F1:", ask(objective="f1")["labels"])
print("The two likeliest labels:", [each["label"] for each in ask(top_labels=2)["ranked"]])
bounds = ask(coverage=0.9)
print("Sure:", bounds["sure"], "Possible:", bounds["possible"])
