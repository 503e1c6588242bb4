"""The time to sketch one MNIST task at s = 100, on the 784-500-10 net."""

import argparse
from time import perf_counter

import torch
from skorch.callbacks import Callback
from torch import nn

from sklearn_cl import ContinualMLPClassifier
from sklearn_cl.datasets import load_mnist

SIZE = 100
TIMED_ROWS = 50


class Clock(Callback):
    def on_train_begin(self, net, **_):
        self.begun = perf_counter()

    def on_train_end(self, net, **_):
        self.ended = perf_counter()


def epoch_and_rest(X, y, **options):
    """Return the seconds of one epoch, and of all that a call does after training."""
    clock = Clock()
    model = ContinualMLPClassifier(penalty="sketch", sketch_size=SIZE, random_state=0, **options)
    model.set_params(max_epochs=2, batch_size=256, callbacks=[clock], device="cpu").fit(X, y)
    return (clock.ended - clock.begun) / 2, perf_counter() - clock.ended


def row_by_row(X):
    """Time a backward pass per row and output, each added to the sketch, and scale to all rows."""
    net = nn.Sequential(nn.Linear(784, 500), nn.ReLU(), nn.Linear(500, 10))
    sketch = torch.zeros(SIZE, sum(p.numel() for p in net.parameters()))
    start = perf_counter()
    for x in torch.from_numpy(X[:TIMED_ROWS]):
        rows = [torch.autograd.grad(f, net.parameters(), retain_graph=True) for f in net(x)]
        jacobian = torch.stack([nn.utils.parameters_to_vector(row) for row in rows])
        sketch.addmm_(torch.randn(SIZE, len(jacobian)), jacobian)
    return (perf_counter() - start) * len(X) / TIMED_ROWS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder of IDX files; without it, OpenML is used")
    X, _, y, _ = load_mnist(parser.parse_args().data)
    for label, damping in [("count", 0), ("count, with damping's moments", "auto")]:
        epoch, rest = epoch_and_rest(X, y, sketch="count", damping=damping)
        print(f"{label}: {rest:.2f} s, or {rest / epoch:.2f} epochs")
    rest, slow = epoch_and_rest(X, y, sketch="gaussian", damping=0)[1], row_by_row(X)
    print(f"gaussian: {rest:.0f} s, {slow / rest:.0f} times as fast as row by row ({slow:.0f} s)")


if __name__ == "__main__":
    main()
