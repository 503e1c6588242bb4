"""Figure 12 of the second paper: a one-layer transformer on tokenised Gaussian mixtures.

The paper gives neither d nor T. This takes 10 and 200.
"""

import numpy as np
import torch
from torch import nn

from sklearn_cl import ContinualNetClassifier

from .descent_figures import draw_over_time, forgets_less
from .descent_runs import PLAIN_DESCENT, POINTS_PER_TASK, Probe, Trace
from .study import panels

D = CONTEXT = 10
ETA = 0.01


class Transformer(nn.Module):
    def __init__(self, n_hidden, n_decoder):
        super().__init__()
        self.encode = nn.TransformerEncoderLayer(D, 1, n_hidden, dropout=0, batch_first=True)
        self.decode = nn.Sequential(nn.Linear(D, n_decoder), nn.ReLU(), nn.Linear(n_decoder, 1))
        self.double()

    def forward(self, windows):
        score = self.decode(self.encode(windows).mean(dim=1))
        return torch.cat([-score, score], dim=1)


def windows(task, n_rows, seed):
    rng = np.random.default_rng([seed, task])
    y = rng.choice([-1, 1], n_rows)
    noise = rng.normal(scale=0.1, size=(n_rows, CONTEXT, D))
    return (y[:, None, None] * np.eye(D)[task] + noise) / D**0.5, y, task


def descend(widths, n_later, n_steps, seed):
    tasks = [windows(0, 50, seed), windows(1, n_later, seed)]
    probe = Probe(tasks[:1], n_steps // POINTS_PER_TASK)
    net = ContinualNetClassifier(
        Transformer,
        module__n_hidden=widths[0],
        module__n_decoder=widths[1],
        head="trained",
        loss="hinge",
        learning_rate=ETA / 2,  # the two mirrored outputs count each row's loss twice
        max_epochs=n_steps,
        callbacks=[probe],
        random_state=seed,
        **PLAIN_DESCENT,
    )
    for task in tasks:
        net.partial_fit(*task, classes=[-1, 1])
    return Trace.of_margins([row * 2 for row in probe.margins], "hinge")


def transformer(study):
    n_steps, n_seeds = study.pick(quick=(5, 2), reduced=(200, 8), full=(200, 30))
    figure, axes = panels(2)
    for ax, widths in zip(axes, [(60, 30), (10, 10)], strict=True):
        runs = {
            f"n = {n}": Trace.stack(
                study.run(descend, widths, n, n_steps, seed) for seed in range(n_seeds)
            )
            for n in (10, 50, 200)
        }
        name = f"Figure 12, layers of {widths[0]} and {widths[1]}"
        losses = {label: trace.train_loss[..., 0] for label, trace in runs.items()}
        draw_over_time(ax, losses, name, "task 1's training loss")
        yield forgets_less(f"{name}: a larger second task, less forgetting", runs)
    study.save(figure, "transformer")
