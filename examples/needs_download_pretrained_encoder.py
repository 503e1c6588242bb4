"""
Adding classes behind a pretrained encoder
==========================================

**Needs a download**: ``pip install transformers``, and 90 MB of weights from Hugging Face.

A support desk starts with two kinds of request, and adds one each month. The encoder is frozen,
so the model is the same as one trained on all messages at once. The messages are made up.
"""

import torch
from sklearn.preprocessing import FunctionTransformer
from transformers import AutoModel, AutoTokenizer

from sklearn_cl import ContinualRidgeClassifier

NAME = "sentence-transformers/all-MiniLM-L6-v2"
tokenizer, encoder = AutoTokenizer.from_pretrained(NAME), AutoModel.from_pretrained(NAME).eval()


@torch.no_grad()
def embed(texts):
    texts, parts = list(texts), []
    for start in range(0, len(texts), 64):
        batch = tokenizer(
            texts[start : start + 64], padding=True, truncation=True, return_tensors="pt"
        )
        tokens = encoder(**batch).last_hidden_state * batch["attention_mask"][..., None]
        parts.append(torch.nn.functional.normalize(tokens.sum(dim=1)))
    return torch.cat(parts).numpy()


months = {
    "January": {
        "billing": ["I was charged twice", "Please send my invoice", "Why did the price go up?"],
        "login": ["I forgot my password", "My account is locked", "I cannot sign in"],
    },
    "February": {
        "delivery": ["Where is my parcel?", "The order has not arrived", "Shipping takes too long"],
    },
    "March": {
        "damage": ["The screen is cracked", "It came in pieces", "The handle broke off"],
    },
}
unseen = {
    "There is a payment on my card that I don't recognise": "billing",
    "The site rejects my username": "login",
    "The courier never showed up": "delivery",
    "The glass was shattered": "damage",
}

model = ContinualRidgeClassifier(features=FunctionTransformer(embed))
for month, by_label in months.items():
    pairs = [(text, label) for label, texts in by_label.items() for text in texts]
    model.partial_fit([text for text, _ in pairs], [label for _, label in pairs], month)
    print(f"{month:9}", model.predict(list(unseen)).tolist())
print(f"{'wanted':9}", list(unseen.values()))
