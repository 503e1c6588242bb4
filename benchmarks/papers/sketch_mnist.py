"""Figures 1 and 2 of the first paper: RSJ, EWC and L2 on Permuted and Split MNIST."""

from typing import NamedTuple

import numpy as np
from sklearn.model_selection import train_test_split

from sklearn_cl import ContinualMLPClassifier, ContinualRidgeClassifier, RandomReLUFeatures
from sklearn_cl.datasets import make_permuted_tasks, make_split_tasks

from ..tuning import tune
from .study import Claim, draw_band, load_images, panels, spread, verdict, verdict_on_order

JOINT = "all data"
# What "almost as well as training on all data" is taken to mean, in points of accuracy.
ALMOST = 3.0


class Setting(NamedTuple):
    model: str
    stream: str
    images: tuple
    n_tasks: int
    n_rows: int | None
    """Per task. None takes all that are not held out."""
    width: int
    epochs: int = 0


def learn(setting, options, seed):
    """Return the final validation accuracy, and the test accuracy on all tasks so far."""
    X, X_test, y, y_test = load_images(*setting.images)
    X, X_valid, y, y_valid = train_test_split(X, y, test_size=1 / 12, random_state=0)
    make = make_split_tasks if setting.stream == "split" else make_permuted_tasks
    train = make(X, y, setting.n_tasks)
    valid, test = train.with_data(X_valid, y_valid), train.with_data(X_test, y_test)
    if setting.n_rows:
        train = train.subsample(setting.n_rows, random_state=seed)
        if setting.stream == "permuted":
            test = test.subsample(min(2000, len(y_test)))

    if setting.model == "mlp":
        model = ContinualMLPClassifier(hidden_layer_sizes=setting.width, max_epochs=setting.epochs)
    else:
        model = ContinualRidgeClassifier(features=RandomReLUFeatures(setting.width))
    model.set_params(random_state=seed, **options)
    test, curve = list(test), []
    for count, task in enumerate(train, 1):
        if model.penalty is None:
            model.fit(*train[:count].stack()[:2])
        else:
            model.partial_fit(*task)
        curve.append(accuracy(model, test[:count]))
    return accuracy(model, valid), np.array(curve)


def accuracy(model, tasks):
    return 100 * np.mean([model.score(X, y) for X, y, _ in tasks])


def best_lam(study, setting, options):
    """The diagonal penalties have no natural λ, and may have two peaks, so they get two starts."""

    def score(lam):
        return study.run(learn, setting, options | {"lam": lam}, 0)[0]

    starts = {"sketch": [1.0], "l2": [4.0**4, 4.0**8]}.get(options["penalty"], [1.0, 4.0**4])
    return tune(score, max(starts, key=score), max_moves=study.pick(quick=1, reduced=8))


def compare(study, setting, sizes, name):
    """Tune and run every method, draw the figure, and return {method: (seeds, tasks)}."""
    # The exact closed form is ridge regression on all rows. A net is refitted on them.
    methods = {JOINT: {"penalty": None if setting.model == "mlp" else "exact"}}
    for size in sizes:
        sketch = {"penalty": "sketch", "sketch_size": size}
        methods[f"RSJ-{size}, undamped"] = sketch | {"damping": 0}
        methods[f"RSJ-{size}"] = sketch
    methods |= {"EWC": {"penalty": "ewc"}, "L2": {"penalty": "l2"}}
    methods["scaled L2"] = {"penalty": "layerwise"}

    figure, (ax,) = panels(1)
    figure.set_size_inches(8, 4)
    curves = {}
    for method, options in methods.items():
        label = method
        if method != JOINT:
            lam = best_lam(study, setting, options)
            options, label = options | {"lam": lam}, f"{method}, λ = {lam:.6g}"
        seeds = range(study.pick(quick=2, reduced=3))
        curves[method] = np.array([study.run(learn, setting, options, s)[1] for s in seeds])
        label += f": {spread(curves[method][:, -1], '.1f')}"
        style = "--" if "undamped" in method else "-"
        draw_band(ax, range(1, setting.n_tasks + 1), curves[method], label=label, ls=style)
    ax.set(xlabel="tasks learned", ylabel="test accuracy on all tasks so far, %")
    ax.set_title(f"{setting.stream.capitalize()}, {setting.model} of width {setting.width:,}")
    ax.xaxis.get_major_locator().set_params(integer=True)
    figure.legend(loc="outside right center", fontsize=8)
    study.save(figure, name)
    return curves


def nears_joint(claim, published, curves, method):
    ours, joint = curves[method][:, -1], curves[JOINT][:, -1]
    found = f"{spread(ours, '.1f')} against {spread(joint, '.1f')}"
    return Claim(claim, published, found, verdict(np.mean(joint - ours) <= ALMOST))


def beats(claim, published, curves, better, worse):
    high, low = curves[better][:, -1], curves[worse][:, -1]
    found = f"{spread(high, '.1f')} against {spread(low, '.1f')}"
    return Claim(claim, published, found, verdict_on_order(low, high))


def sketches_near_joint(figure, published, curves, size):
    claim = f"{figure}: RSJ-{size} is almost as good as all data"
    yield nears_joint(claim, published, curves, f"RSJ-{size}, undamped")
    yield nears_joint("the same with default damping", "", curves, f"RSJ-{size}")


def permuted_mlp(study):
    shape = study.pick(quick=(2, 60, 8, 1), reduced=(5, 4000, 500, 3), full=(10, None, 500, 20))
    sizes = study.pick(quick=[4], reduced=[10, 100], full=[10, 100, 400])
    setting = Setting("mlp", "permuted", study.images(), *shape)
    curves = compare(study, setting, sizes, "permuted_mlp")
    figure = "Figure 1, MLP"
    yield nears_joint(f"{figure}: EWC is almost as good as all data", "96.0", curves, "EWC")
    claim = f"{figure}: scaled L2 is almost as good as all data"
    yield nears_joint(claim, "93.8, 2 points below", curves, "scaled L2")
    yield beats(f"{figure}: L2 needs its scales", "in words", curves, "scaled L2", "L2")
    yield from sketches_near_joint(figure, "95.9 at s = 400", curves, sizes[-1])


def feature_curves(study, stream, n_tasks):
    n_rows, width = study.pick(quick=(60, 20), reduced=(4000, 1568), full=(None, 4704))
    sizes = study.pick(quick=[4], reduced=[100, 400], full=[25, 100, 400])
    setting = Setting("features", stream, study.images(), n_tasks, n_rows, width)
    return compare(study, setting, sizes, f"{stream}_features"), sizes


def permuted_features(study):
    curves, sizes = feature_curves(study, "permuted", study.pick(quick=2, reduced=10))
    figure, size = "Figure 1, features", sizes[-1]
    sketch = f"RSJ-{size}, undamped"
    yield beats(f"{figure}: RSJ-{size} beats EWC", "86.4 against 73.4", curves, sketch, "EWC")
    yield beats(f"{figure}: RSJ-{size} beats L2", "86.4 against 66.8", curves, sketch, "L2")
    yield from sketches_near_joint(figure, "86.4", curves, size)
    gaps = curves[JOINT] - curves[sketch]
    yield Claim(
        f"{figure}: the gap to all data grows with the tasks",
        "in words",
        f"{spread(gaps[:, 1], '.1f')} after two, {spread(gaps[:, -1], '.1f')} after all",
        verdict_on_order(gaps[:, 1], gaps[:, -1]),
    )


def split_features(study):
    curves, sizes = feature_curves(study, "split", study.pick(quick=2, reduced=5))
    ewc = curves["EWC"][:, -1]
    claim = "Figure 2: EWC fails, with under half the accuracy of all data"
    fails = ewc.mean() < curves[JOINT][:, -1].mean() / 2
    yield Claim(claim, "22.8", spread(ewc, ".1f"), verdict(fails))
    published = {100: "80.3 against 85.3", 400: "82.5 against 85.3"}
    for size in sizes:
        yield from sketches_near_joint("Figure 2", published.get(size, ""), curves, size)
