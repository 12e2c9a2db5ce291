"""Invented support messages."""

import numpy as np
import pandas as pd

TOPICS = {
    "billing": ["I was charged twice", "the invoice shows a wrong amount", "my card was billed", "the fee went up"],
    "delivery": ["the parcel has not arrived", "tracking shows no movement", "the courier left it next door"],
    "login": ["I forgot my password", "the sign-in code never comes", "my account is locked"],
    "returns": ["I want to send the shoes back", "the jacket is too small", "how do I get a return label"],
}
OPENINGS = ["Hello,", "Hi there,", "Good morning,", "Sorry to bother you, but", "Once again", "Dear team,"]
TIMES = ["since Monday", "this week", "for my last order", "after the update", "yesterday", "again", "in March"]
ENDINGS = ["Can you help?", "Please look into it.", "Thanks!", "What should I do?", "It is urgent.", "Any news?"]


def tickets(rows=600, noise=0.1, seed=0):
    """A frame of `message` and `label`, and the true labels."""
    random, classes = np.random.default_rng(seed), np.array(list(TOPICS))
    true = random.integers(len(classes), size=rows)
    pick = random.choice
    messages = [
        f"{pick(OPENINGS)} {pick(TOPICS[name])} {pick(TIMES)} (order {random.integers(10_000)}). {pick(ENDINGS)}"
        for name in classes[true]
    ]
    given = (true + (random.random(rows) < noise) * random.integers(1, len(classes), rows)) % len(classes)
    return pd.DataFrame({"message": messages, "label": classes[given]}), pd.Series(classes[true])
