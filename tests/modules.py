"""Torch modules of the kinds that users bring, for 8 × 8 images and for tokens."""

import torch
from torch import nn


def cnn(channels=4, n_outputs=3):
    return nn.Sequential(
        nn.Conv2d(1, channels, 3, padding=1),
        nn.BatchNorm2d(channels),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(2),
        nn.Conv2d(channels, 2 * channels, 3),
        nn.ReLU(inplace=True),
        nn.Flatten(),
        nn.Dropout(0.1),
        nn.Linear(8 * channels, n_outputs),
    )


def odd_convolutions():
    return nn.Sequential(
        nn.Conv2d(1, 2, (3, 2), padding="same", padding_mode="reflect", bias=False),
        nn.Tanh(),
        nn.Conv2d(2, 2, 1, groups=2),
        nn.Conv2d(2, 2, 2, stride=(2, 3), dilation=2, padding=(0, 1)),
        nn.Flatten(),
        nn.LazyLinear(3),
    )


def lazy_mlp(width=16):
    return nn.Sequential(nn.LazyLinear(width), nn.ReLU(), nn.LazyLinear(1)).double()


class LazyMLP(nn.Sequential):
    """Unlike a function, a class prints the same in every process, as test ids must."""

    def __init__(self):
        super().__init__(*lazy_mlp())


class Transformer(nn.Module):
    def __init__(self, width=4, batch_first=True):
        super().__init__()
        self.batch_first = batch_first
        self.embed = nn.Embedding(12, width, padding_idx=0, sparse=True)
        self.encode = nn.TransformerEncoderLayer(width, 2, 2 * width, batch_first=batch_first)
        self.head = nn.Linear(width, 3)

    def forward(self, tokens):
        if self.batch_first:
            return self.head(self.encode(self.embed(tokens)).mean(1))
        return self.head(self.encode(self.embed(tokens.T)).mean(0))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm, self.head = nn.Embedding(12, 3), nn.LSTM(3, 3), nn.Linear(3, 3)

    def forward(self, tokens):
        self.lstm.flatten_parameters()
        return self.head(self.lstm(self.embed(tokens).transpose(0, 1))[0][-1]), "and more"


class Tangled(nn.Module):
    """A layer run twice, one never run, a tied weight, and a branch that vmap cannot follow."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 3)
        self.embed, self.tied = nn.Embedding(12, 4), nn.Linear(4, 12, bias=False)
        self.tied.weight = self.embed.weight
        self.twice, self.unused = nn.Linear(4, 4), nn.Linear(2, 2)
        self.gain = nn.Parameter(torch.tensor(0.5))

    def forward(self, tokens):
        x = self.twice(self.twice(self.embed(tokens).mean(1)).tanh())
        x = x * self.gain if x.isfinite().all() else x
        return self.head(x + self.tied(x)[:, :4].tanh())
