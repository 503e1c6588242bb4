"""CIFAR-100, ten classes at a time: accuracy, speed, a pretrained net, memory and exposure.

``--data`` is a folder that holds train/CLASS/*.png and test/CLASS/*.png. Under ``--validate`` the
last tenth of each class's training images stands in for the test images. ``--net resnet18`` and the
part ``pretrained`` need timm.
"""

import argparse
import ast
import multiprocessing
import resource
from copy import copy
from pathlib import Path
from time import perf_counter

import numpy as np
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.nn import functional

from sklearn_cl import ContinualNetClassifier
from sklearn_cl.datasets import make_split_tasks

BASELINE = {"head": "trained", "loss": "log_loss"}
# Each lam is the better of two under --validate, by the accuracy with task ids.
METHODS = {
    "default": {},
    "joint": BASELINE | {"penalty": None},
    "none": BASELINE | {"penalty": None},
    "ewc": BASELINE | {"penalty": "ewc", "lam": 100},
    "si": BASELINE | {"penalty": "si", "lam": 3},
    "mas": BASELINE | {"penalty": "mas", "lam": 0.03},
    "lwf": BASELINE | {"penalty": "lwf"},
    "sketch": {"head": "trained", "penalty": "sketch"},
    "kfac": {"head": "trained", "penalty": "kfac"},
    "replay": BASELINE | {"penalty": None, "replay_size": 2000},
}
MEAN, SPREAD = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def cnn(n_outputs=10):
    layers = []
    for before, after in (3, 32), (32, 64), (64, 128), (128, 256):
        layers += [nn.Conv2d(before, after, 3, padding=1, bias=False), nn.BatchNorm2d(after)]
        layers += [nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    layers[-1] = nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(256, n_outputs))


def lenet(n_outputs=10):
    first = nn.Conv2d(3, 32, 5), nn.ReLU(), nn.MaxPool2d(2)
    second = nn.Conv2d(32, 64, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    return nn.Sequential(
        *first, *second, nn.Linear(1600, 512), nn.ReLU(), nn.Linear(512, n_outputs)
    )


def resnet18(n_outputs=10, pretrained=False):
    import timm

    return timm.create_model("resnet18.a1_in1k", pretrained=pretrained, num_classes=n_outputs)


NETS = {net.__name__: net for net in (cnn, lenet, resnet18)}


def crop_and_flip(images):
    """Shift each image by up to an eighth of its side, and mirror half of them."""
    n, side, device = len(images), images.shape[-1], images.device
    padded = functional.pad(images, [side // 8] * 4).permute(0, 2, 3, 1)
    steps = torch.arange(side, device=device)
    top, left = torch.randint(side // 4 + 1, (2, n, 1), device=device)
    columns = left + torch.where(torch.rand(n, 1, device=device) < 0.5, steps, steps.flip(0))
    rows = torch.arange(n, device=device)[:, None, None]
    return padded[rows, (top + steps)[:, :, None], columns[:, None]].permute(0, 3, 1, 2)


def read(args, part, names, taken):
    paths = [sorted((args.data / part / name).iterdir())[taken] for name in names]
    size = args.side, args.side
    X = np.stack([Image.open(path).resize(size) for of_class in paths for path in of_class])
    X = (np.ascontiguousarray(X.transpose(0, 3, 1, 2), np.float32) / 255 - MEAN) / SPREAD
    return X, np.repeat(np.arange(len(names)), list(map(len, paths)))


def images(args, order):
    """Return training and test rows. Labels count the classes in their order of arrival."""
    names = sorted(folder.name for folder in (args.data / "train").iterdir())
    names = np.random.default_rng(order).permutation(names)[: args.classes]
    if args.validate:
        train = read(args, "train", names, slice(min(args.images, 450)))
        return train, read(args, "train", names, slice(450, None))
    return read(args, "train", names, slice(args.images)), read(args, "test", names, slice(None))


def model_of(args, module, order, **settings):
    shared = {"max_epochs": args.epochs, "transform": crop_and_flip, "device": args.device}
    return ContinualNetClassifier(module, random_state=order, **shared | settings | args.set)


def seconds_to_learn(model, train, n_tasks):
    start = perf_counter()
    for X, y, task in make_split_tasks(*train, n_tasks):
        model.partial_fit(X, y, task)
    return perf_counter() - start


def scores(model, test):
    """Describe the accuracy without and with task ids, and how far confidence is from accuracy."""
    X, y = test
    chances = model.predict_proba(X)
    is_of_task = np.arange(chances.shape[1]) // 10 == y[:, None] // 10
    is_right, sureness = chances.argmax(axis=1) == y, chances.max(axis=1)
    with_ids = np.mean(np.where(is_of_task, chances, -1).argmax(axis=1) == y)
    gaps = np.bincount((10 * sureness).astype(int), sureness - is_right)
    return (
        f"{100 * is_right.mean():.2f}%, with task ids {100 * with_ids:.2f}%, calibration error "
        f"{100 * np.abs(gaps).sum() / len(y):.1f}"
    )


def accuracy(args, order):
    train, test = images(args, order)
    for name in args.methods:
        model = model_of(args, NETS[args.net], order, **METHODS[name])
        seconds = seconds_to_learn(model, train, 1 if name == "joint" else args.classes // 10)
        yield f"{name}: {scores(model, test)}, {seconds:.0f} s, {model.memory_bytes_:,} bytes"


class PlainLoop:
    """Fine-tuning with nothing against forgetting, with the tricks that make a loop quick."""

    def __init__(self, args):
        self.epochs, self.device = args.epochs, torch.device(args.device)
        self.net = NETS[args.net](args.classes).to(self.device, memory_format=torch.channels_last)
        if self.device.type == "cuda":
            self.has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            self.has_bfloat16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))

    def partial_fit(self, X, y, task):
        X, y = torch.from_numpy(X).to(self.device), torch.from_numpy(y).to(self.device)
        optimizer = torch.optim.AdamW(self.net.parameters(), 0.002, fused=True)
        for _ in range(self.epochs):
            for rows in torch.randperm(len(y), device=self.device).split(128):
                x = crop_and_flip(X[rows]).contiguous(memory_format=torch.channels_last)
                with torch.autocast(self.device.type, torch.bfloat16, self.has_bfloat16):
                    loss = functional.cross_entropy(self.net(x), y[rows])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
        loss.item()  # which waits for a GPU


def speed(args, order):
    """The two take turns task by task, so that the machine's moods fall on both."""
    train, test = images(args, order)
    for name in args.methods:
        models = model_of(args, NETS[args.net], order, **METHODS[name]), PlainLoop(args)
        seconds = np.zeros(2)
        for task in make_split_tasks(*train, args.classes // 10):
            for place, model in enumerate(models):
                start = perf_counter()
                model.partial_fit(*task)
                seconds[place] += perf_counter() - start
        ours, plain = seconds
        yield (
            f"{name}: {scores(models[0], test)}, {ours:.0f} s, {ours / plain:.2f} times the plain "
            f"loop's {plain:.0f} s, in {'bfloat16' if models[1].has_bfloat16 else 'float32'}"
        )


def pretrained(args, order):
    train, test = images(args, order)
    tuned, frozen, n_run = resnet18(1000, True), resnet18(1000, True).requires_grad_(False), []
    frozen.fc.requires_grad_()
    frozen.conv1.register_forward_hook(lambda _, __, output: n_run.append(len(output)))
    runs = {
        "frozen, in tasks": (frozen, args.classes // 10),
        "frozen, at once": (frozen, 1),
        "fine-tuned, in tasks": (tuned, args.classes // 10),
    }
    for name, (module, n_tasks) in runs.items():
        n_run.clear()
        seconds = seconds_to_learn(model := model_of(args, module, order), train, n_tasks)
        passes = f", {sum(n_run) / len(train[1]):.3f} passes" if n_run else ""
        yield f"{name}: {scores(model, test)}, {seconds:.0f} s{passes}"


class Files(torch.utils.data.Dataset):
    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return Image.open(self.paths[index]), self.paths[index].parent.name


def peak_megabytes(args, order, repeats):
    model = model_of(args, NETS[args.net], order, max_epochs=1)
    folders = sorted((args.data / "train").iterdir())
    for task in range(2):
        paths = [sorted(each.iterdir())[: args.images] for each in folders[10 * task :][:10]]
        model.partial_fit(Files(np.ravel(paths).tolist() * repeats), None, task)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def memory(args, order):
    for repeats in 1, 10:
        with multiprocessing.get_context("spawn").Pool(1) as process:
            peak = process.apply(peak_megabytes, (args, order, repeats))
        yield f"two tasks of {10 * args.images * repeats:,} images from files: {peak:.0f} MB"


def exposure(args, order):
    """Tell a small class's images from others of that class, by their distance from its mean.

    The attacker has the model's file. The first ten classes are whole, and the rest small.
    """
    (X, y), (X_other, y_other) = images(args, order)
    first = model_of(args, NETS[args.net], order).partial_fit(X[y < 10], y[y < 10], 0)
    turn = np.arange(len(y)) - np.searchsorted(y, y)
    for size in 1, 2, 5, 20, 100:
        is_member, is_stranger = (y >= 10) & (turn < size), y_other >= 10
        model = copy(first).partial_fit(X[is_member], y[is_member], 1)
        moments, body = model._state.solved_head.moments, model.module_[:-1]
        inverse = np.linalg.pinv(moments.scatter, 1e-6, hermitian=True)

        def distances(X, y, moments=moments, body=body, inverse=inverse):
            with torch.no_grad():
                gaps = torch.cat(list(map(body, torch.from_numpy(X).split(256)))).numpy()
            gaps = gaps - moments.means[y, : len(inverse)]
            return np.sum(gaps @ inverse * gaps, axis=1)

        own = distances(X[is_member], y[is_member])
        other = distances(X_other[is_stranger], y_other[is_stranger])
        auc = roc_auc_score(np.r_[np.ones(len(own)), np.zeros(len(other))], -np.r_[own, other])
        found = np.mean(own < np.quantile(other, 0.01))
        yield f"classes of {size}: {100 * found:.0f}% found for 1% of strangers, AUC {auc:.2f}"


PARTS = {part.__name__: part for part in (accuracy, speed, pretrained, memory, exposure)}


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["default"])
    parser.add_argument("--net", choices=NETS, default="cnn")
    parser.add_argument("--orders", nargs="+", type=int, default=[0], help="seeds of class orders")
    parser.add_argument("--classes", type=int, default=100, help="a multiple of 10")
    parser.add_argument("--images", type=int, default=500, help="of each class, to learn from")
    parser.add_argument("--side", type=int, default=32, help="to which images are resized")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--validate", action="store_true")
    parser.add_argument("--set", type=ast.literal_eval, default={}, help="a dict of parameters")
    args = parser.parse_args(argv)
    for order in args.orders:
        for line in PARTS[args.part](args, order):
            print(f"order {order}, {line}", flush=True)


if __name__ == "__main__":
    main()
