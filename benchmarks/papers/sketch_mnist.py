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
ROWS_OF_MNIST = 60_000


class Setting(NamedTuple):
    model: str
    stream: str
    images: tuple
    n_tasks: int
    n_rows: int | None
    """Per task. None takes all."""
    width: int
    epochs: int = 0
    batch_size: int = 128


def learn(setting, options, seed, on_validation_rows=False):
    """Return the accuracy on all tasks so far, after each. NaN stands for one not measured."""
    X, X_test, y, y_test = load_images(*setting.images)
    if on_validation_rows:
        X, X_test, y, y_test = train_test_split(X, y, test_size=1 / 12, random_state=0)
    make = make_split_tasks if setting.stream == "split" else make_permuted_tasks
    train = make(X, y, setting.n_tasks)
    test = train.with_data(X_test, y_test)
    if setting.n_rows:
        train = train.subsample(setting.n_rows, random_state=seed)
        if setting.stream == "permuted":
            test = test.subsample(min(2000, len(y_test)))

    if setting.model == "mlp":
        model = ContinualMLPClassifier(
            hidden_layer_sizes=setting.width,
            max_epochs=setting.epochs,
            batch_size=setting.batch_size,
            alpha=0,
            max_memory_bytes=2**33,
        )
    else:
        model = ContinualRidgeClassifier(features=RandomReLUFeatures(setting.width))
    is_joint = options == joint_options(setting)
    model.set_params(random_state=seed, **options)
    test, curve = list(test), np.full(setting.n_tasks, np.nan)
    if is_joint and setting.model == "mlp":
        curve[-1] = accuracy(model.fit(*train.stack()[:2]), test)
        return curve
    for count, task in enumerate(train, 1):
        model.partial_fit(*task)
        if count == setting.n_tasks or not on_validation_rows:
            curve[count - 1] = accuracy(model, test[:count])
    return curve


def joint_options(setting):
    """The exact closed form is ridge regression on all rows. A net is fitted to them at once."""
    return {"penalty": None if setting.model == "mlp" else "exact"}


def accuracy(model, tasks):
    return 100 * np.mean([model.score(X, y) for X, y, _ in tasks])


def best_lam(study, setting, options):
    """The diagonal penalties have no natural λ, and may have two peaks, so they get two starts."""

    def score(lam):
        return study.run(learn, setting, options | {"lam": lam}, 0, True)[-1]

    starts = {"sketch": [1.0], "l2": [4.0**4, 4.0**8]}.get(options["penalty"], [1.0, 4.0**4])
    return tune(score, max(starts, key=score), max_moves=study.pick(quick=1, reduced=8))


def methods_of(setting, sizes):
    methods = {JOINT: joint_options(setting), "no penalty": {"penalty": "none"}}
    methods |= {"EWC": {"penalty": "ewc"}, "L2": {"penalty": "l2"}}
    methods["scaled L2"] = {"penalty": "layerwise"}
    for size in sizes:
        methods[f"RSJ-{size}"] = {"penalty": "sketch", "sketch_size": size, "damping": 0}
        if setting.model == "features":  # this library's defaults
            methods[f"RSJ-{size}, damped"] = {"penalty": "sketch", "sketch_size": size, "lam": 1.0}
    return methods


def compare(study, setting, tuned_on, n_seeds, name):
    """Tune and run every method, draw the figure, and return {method: (seeds, tasks)}."""
    figure, (ax,) = panels(1)
    figure.set_size_inches(8, 4)
    curves = {}
    for method, options in methods_of(setting, sketch_sizes(study)).items():
        label = method
        if method not in {JOINT, "no penalty"} and "lam" not in options:
            lam = best_lam(study, tuned_on, options)
            if method == "L2" and setting.n_rows != tuned_on.n_rows:  # its H ignores the rows
                lam *= ROWS_OF_MNIST / tuned_on.n_rows
            options, label = options | {"lam": lam}, f"{method}, λ = {lam:.6g}"
        curves[method] = np.array([study.run(learn, setting, options, s) for s in range(n_seeds)])
        label += f": {spread(curves[method][:, -1], '.1f')}"
        print(name, label, flush=True)
        draw_band(ax, range(1, setting.n_tasks + 1), curves[method], label=label, marker=".")
    ax.set(xlabel="tasks learned", ylabel="test accuracy on all tasks so far, %")
    ax.set_title(f"{setting.stream.capitalize()}, {setting.model} of width {setting.width:,}")
    ax.xaxis.get_major_locator().set_params(integer=True)
    figure.legend(loc="outside right center", fontsize=8)
    study.save(figure, name)
    return curves


def sketch_sizes(study):
    return study.pick(quick=[2, 4], reduced=[100, 400])


def nears_joint(claim, published, curves, method):
    ours, joint = curves[method][:, -1], curves[JOINT][:, -1]
    found = f"{spread(ours, '.1f')} against {spread(joint, '.1f')}"
    return Claim(claim, published, found, verdict(np.mean(joint - ours) <= ALMOST))


def beats(claim, published, curves, better, worse):
    high, low = curves[better][:, -1], curves[worse][:, -1]
    found = f"{spread(high, '.1f')} against {spread(low, '.1f')}"
    return Claim(claim, published, found, verdict_on_order(low, high))


def sketches_near_joint(study, figure, published, curves):
    for size, accuracy in zip(sketch_sizes(study), published, strict=True):
        claim = f"{figure}: RSJ-{size} is almost as good as all data"
        yield nears_joint(claim, accuracy, curves, f"RSJ-{size}")
        if f"RSJ-{size}, damped" in curves:
            yield nears_joint("the same with default damping", "", curves, f"RSJ-{size}, damped")


def compare_on_permuted(study, model, *, quick, reduced, full):
    """A run of the full size is long, so it has one seed, and its λ from the reduced size."""
    shape = study.pick(quick=quick, reduced=reduced, full=full)
    setting, tuned_on = (
        Setting(model, "permuted", study.images(), *each)
        for each in (shape, study.pick(quick=quick, reduced=reduced))
    )
    n_seeds = study.pick(quick=2, reduced=3, full=1)
    return compare(study, setting, tuned_on, n_seeds, f"permuted_{model}")


def permuted_mlp(study):
    curves = compare_on_permuted(
        study, "mlp", quick=(2, 60, 8, 1), reduced=(5, 4000, 500, 3), full=(10, None, 500, 20, 512)
    )
    figure = "Figure 1, MLP"
    yield beats(f"{figure}: EWC beats no penalty", "96.0 against 47.6", curves, "EWC", "no penalty")
    yield nears_joint(f"{figure}: EWC is almost as good as all data", "96.0", curves, "EWC")
    claim = f"{figure}: scaled L2 is almost as good as all data"
    yield nears_joint(claim, "93.8, 2 points below", curves, "scaled L2")
    yield beats(f"{figure}: L2 needs its scales", "in words", curves, "scaled L2", "L2")
    yield from sketches_near_joint(study, figure, ["in words", "95.9"], curves)


def permuted_features(study):
    curves = compare_on_permuted(
        study, "features", quick=(2, 60, 20), reduced=(10, 4000, 1568), full=(10, None, 4704)
    )
    figure, sketch = "Figure 1, features", f"RSJ-{sketch_sizes(study)[-1]}"
    yield beats(f"{figure}: {sketch} beats EWC", "86.4 against 73.4", curves, sketch, "EWC")
    yield beats(f"{figure}: {sketch} beats L2", "86.4 against 66.8", curves, sketch, "scaled L2")
    yield from sketches_near_joint(study, figure, ["83.7", "86.4"], curves)
    gaps = curves[JOINT] - curves[sketch]
    yield Claim(
        f"{figure}: the gap to all data grows with the tasks",
        "in words",
        f"{spread(gaps[:, 1], '.1f')} after two, {spread(gaps[:, -1], '.1f')} after all",
        verdict_on_order(gaps[:, 1], gaps[:, -1]),
    )


def split_features(study):
    shape = study.pick(quick=(2, 60, 20), reduced=(5, 4000, 1568), full=(5, None, 4704))
    setting = Setting("features", "split", study.images(), *shape)
    curves = compare(study, setting, setting, study.pick(quick=2, reduced=3), "split_features")
    ewc = curves["EWC"][:, -1]
    claim = "Figure 2: EWC fails, with under half the accuracy of all data"
    fails = ewc.mean() < curves[JOINT][:, -1].mean() / 2
    yield Claim(claim, "22.8", spread(ewc, ".1f"), verdict(fails))
    published = ["80.3 against 85.3", "82.5 against 85.3"]
    yield from sketches_near_joint(study, "Figure 2", published, curves)
