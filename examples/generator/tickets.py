"""Write the generated support tickets that the examples use. No real ticket is among them."""

import csv
import random
from datetime import date, timedelta
from pathlib import Path

COMPLAINTS = {
    "billing": [
        "I was charged twice for the {plan} plan",
        "the invoice for {month} shows the wrong amount",
        "please refund the payment of {price} euros",
        "my card was declined when the subscription renewed",
        "we need a receipt with our VAT number on it",
        "why did the price of the {plan} plan go up",
        "there is a charge of {price} euros that I don't recognise",
    ],
    "login": [
        "I can't sign in on my {device}",
        "the link to reset my password has expired",
        "my account is locked after too many attempts",
        "the verification code never arrives",
        "it says my password is wrong, but I just changed it",
        "single sign-on sends me back to the login page",
    ],
    "bug": [
        "the app crashes when I open the {screen}",
        "I get error {code} in the {screen}",
        "the {screen} is blank since the last update",
        "saving freezes on my {device}",
        "the export from the {screen} produces a broken file",
        "the {screen} shows the same entry twice",
    ],
    "shipping": [
        "order {order} has not arrived",
        "the tracking page has not changed since {weekday}",
        "the parcel was delivered to the wrong address",
        "the box came damaged and the {device} is scratched",
        "can the courier deliver on {weekday} instead",
    ],
    "feature-request": [
        "could you add a dark mode to the {screen}",
        "it would be great to share the {screen} with my team",
        "I wish there were keyboard shortcuts",
        "do you plan to support offline use on the {device}",
        "a suggestion: let us schedule the {screen} by email",
    ],
}
# These could be about either topic, so no model can be sure of them.
VAGUE = {
    ("billing", "login"): ["something is wrong with my account", "I have lost access to {plan}"],
    ("bug", "feature-request"): ["the {screen} does not do what I expected"],
    ("billing", "shipping"): ["there is a problem with order {order}"],
}
URGENT = ["This is urgent!", "Our whole team is blocked.", "We need this today.", "Help, ASAP."]
OPENINGS = ["", "", "Hi, ", "Hello, ", "Good morning, ", "Sorry to bother you, but "]
CLOSINGS = ["", "", "", "Thanks.", "Any ideas?", "No rush.", "Kind regards."]
SLOTS = {
    "plan": ["Starter", "Team", "Business"],
    "month": ["January", "March", "June", "October"],
    "weekday": ["Monday", "Wednesday", "Friday"],
    "device": ["phone", "tablet", "laptop"],
    "screen": ["dashboard", "calendar", "report", "inbox", "search page"],
    "code": [403, 500, 502],
    "price": range(9, 200),
    "order": range(10_000, 99_999),
}


def complaint():
    """A sentence, and the tags that it earns."""
    if random.random() < 0.08:
        topics = random.choice(list(VAGUE))
        return random.choice(VAGUE[topics]), [random.choice(topics)]
    topics = random.choices(list(COMPLAINTS), [4, 3, 4, 2, 2], k=random.choice([1, 1, 2]))
    tags = list(dict.fromkeys(topics))
    return ", and ".join(random.choice(COMPLAINTS[tag]) for tag in tags), tags


def ticket(number):
    sentence, tags = complaint()
    slots = {slot: random.choice(words) for slot, words in SLOTS.items()}
    text = random.choice(OPENINGS) + sentence.format(**slots)
    is_urgent = "feature-request" not in tags and random.random() < 0.25
    ending = random.choice(URGENT if is_urgent else CLOSINGS)
    return {
        "id": f"T-{number:04}",
        "text": f"{text[0].upper()}{text[1:]}. {ending}".strip(),
        "channel": random.choice(["chat", "phone"] if is_urgent else ["chat", "email", "phone"]),
        "opened": date(2025, 1, 1) + timedelta(days=random.randrange(365)),
        "tags": "|".join(sorted(tags + ["urgent"] * is_urgent)),
    }


def write(name, tickets, columns):
    with (Path(__file__).parents[1] / name).open("w", newline="") as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        writer.writerows(tickets)


if __name__ == "__main__":
    random.seed(0)
    tickets = [ticket(number) for number in range(1, 801)]
    columns = ["id", "text", "channel", "opened"]
    write("tickets.csv", tickets[:500], [*columns, "tags"])
    write("new-tickets.csv", tickets[500:600], columns)
    write("new-tickets-tags.csv", tickets[500:600], ["id", "tags"])
    write("test-tickets.csv", tickets[600:], [*columns, "tags"])
    # As from a careless tagger: 15% of the rows get the tags of some other row.
    noisy = [
        own | {"tags": random.choice(tickets)["tags"]} if random.random() < 0.15 else own
        for own in tickets[:500]
    ]
    write("noisy-tickets.csv", noisy, [*columns, "tags"])
