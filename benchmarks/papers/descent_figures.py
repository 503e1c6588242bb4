"""The second paper's experiments, with the settings of its Appendix E."""

import numpy as np

from .descent_runs import POINTS_PER_TASK, Setting, Trace, descend
from .study import Claim, draw_band, panels, spread, verdict, verdict_on_order

GELU = {"activation": "gelu", "loss": "log_loss"}
RELU = {"activation": "relu", "loss": "log_loss"}
SMALLER_D = {"m": 1000, "eta": 2, "T": 200}
LARGER_D = {"d": 75, "eta": 5, "T": 200, "noise": 0.15}


def traces(study, setting, n_seeds, *, merge=1, max_width=np.inf, takes_hours=False):
    """Return a Trace over seeds. The reduced size takes ``merge`` steps as one, and keeps η·T."""
    if study.size == "reduced" or (takes_hours and study.size == "full"):
        m = min(setting.m, max_width)
        setting = setting._replace(T=setting.T // merge, eta=setting.eta * merge, m=m)
    elif study.size == "quick":
        sizes = tuple(10 + size // 100 for size in setting.sizes[:2])
        setting = setting._replace(sizes=sizes, T=5, d=4, eta=setting.eta / 100, m=10)
        setting = setting._replace(pairs=setting.pairs[:2])
    seeds = range(study.pick(quick=2, reduced=n_seeds))
    return Trace.stack(study.run(descend, setting, seed) for seed in seeds)


def draw_over_time(ax, by_label, title, ylabel):
    for label, values in by_label.items():
        draw_band(ax, np.arange(values.shape[1]) / POINTS_PER_TASK, values, label=label)
    ax.set(xlabel="tasks learned", ylabel=ylabel)
    finish(ax, title)


def draw_rise(ax, runs, title):
    for label, trace in runs.items():
        draw_band(ax, np.arange(trace.rise.shape[1]) + 1, np.abs(trace.rise), label=label)
    ax.set(xlabel="tasks learned", ylabel="|change| of task 1's training loss")
    finish(ax, title)


def finish(ax, title):
    ax.set_title(title, fontsize=10)
    ax.ticklabel_format(axis="y", scilimits=(-2, 3))
    ax.yaxis.get_offset_text().set_x(-0.15)
    ax.xaxis.get_major_locator().set_params(integer=True)
    ax.legend(fontsize=8)


def falls(claim, by_label):
    """The claim that a quantity is smaller under the last setting than under the first."""
    (first, high), *_, (last, low) = by_label.items()
    ours = f"{spread(high)} at {first}; {spread(low)} at {last}"
    return Claim(claim, "plot", ours, verdict_on_order(low, high))


def forgets_less(claim, runs):
    return falls(claim, {label: np.abs(trace.rise[:, -1]) for label, trace in runs.items()})


def errs_less(claim, runs):
    return falls(claim, {label: t.test_error[:, -1].mean(axis=1) for label, t in runs.items()})


def sample_size(study):
    figure, axes = panels(2, 2)
    n_seeds = study.pick(quick=2, reduced=30, full=300)
    experiments = [
        ("Figure 1", [2500, 5000], SMALLER_D),
        ("Figure 8", [5000, 8000], LARGER_D | {"m": 1000}),
    ]
    for (left, right), (name, sizes, options) in zip(axes.reshape(2, 2), experiments, strict=True):
        runs = {f"n = {n}": traces(study, Setting((n,) * 3, **options), n_seeds) for n in sizes}
        errors = {
            f"task {task + 1}, {label}": values
            for label, trace in runs.items()
            for task, values in enumerate(np.moveaxis(trace.test_error, -1, 0))
        }
        draw_over_time(left, errors, name, "test error, %")
        draw_rise(right, runs, name)
        yield errs_less(f"{name}: more rows, less test error (%)", runs)
        yield forgets_less(f"{name}: more rows, less forgetting", runs)
    study.save(figure, "sample_size")


def later_sample_size(study):
    figure, axes = panels(3, 2)
    experiments = [
        ("Figure 2, quadratic", SMALLER_D, 30, 1),
        ("Figure 3, GELU", {"m": 400, "eta": 3, "T": 400, **GELU}, 10, 20),
        ("Figure 9, ReLU", {"m": 1000, "eta": 0.3, "T": 400, **RELU}, 10, 20),
    ]
    for (top, bottom), (name, options, n_seeds, merge) in zip(
        axes.reshape(2, 3).T, experiments, strict=True
    ):
        runs = {
            f"n = {n}": traces(study, Setting((2500, n, n), **options), n_seeds, merge=merge)
            for n in (100, 5000)
        }
        errors = {label: trace.train_error[..., 0] for label, trace in runs.items()}
        draw_over_time(top, errors, name, "task 1's training error, %")
        draw_rise(bottom, runs, name)
        yield forgets_less(f"{name}: larger later tasks, less forgetting", runs)
    study.save(figure, "later_sample_size")


def steps_and_tasks(study):
    figure, axes = panels(2, 2)
    grid = {
        (n, T): traces(
            study,
            Setting((n,) * 6, 2000, 30, T, noise=0.2, **GELU),
            3,
            merge=20,
            max_width=400,
            takes_hours=True,
        )
        for n in (200, 800, 2000)
        for T in (2000, 4000)
    }
    draw_rise(axes[0], {f"n = {n}, T = {T}": trace for (n, T), trace in grid.items()}, "Figure 4")
    losses = np.moveaxis(grid[2000, 4000].train_loss, -1, 0)
    by_task = {f"task {task + 1}": values for task, values in enumerate(losses)}
    draw_over_time(axes[1], by_task, "Figure 4, n = 2000, T = 4000", "training loss")
    by_steps = {f"T = {T}": grid[2000, T] for T in (4000, 2000)}
    yield forgets_less("Figure 4: fewer steps, less forgetting", by_steps)
    by_rows = {f"n = {n}": grid[n, 4000] for n in (200, 2000)}
    yield forgets_less("Figure 4: more rows, less forgetting", by_rows)
    own = [values[:, (task + 1) * POINTS_PER_TASK] for task, values in enumerate(losses)]
    claim = "Figure 4: each task's own loss falls below 0.05"
    yield Claim(claim, "near 0", spread(np.max(own, axis=0)), verdict(np.max(own) < 0.05))

    n_simulated = study.pick(quick=2, reduced=10, full=30)
    experiments = [
        ("Figure 10, GELU", 15, {"m": 400, "eta": 30, **GELU}, 3, 20),
        ("Figure 10, quadratic", 20, {"m": 1000, "eta": 4, "loss": "hinge"}, n_simulated, 4),
    ]
    for ax, (name, n_tasks, options, n_seeds, merge) in zip(axes[2:], experiments, strict=True):
        runs = {
            f"n = {n}": traces(
                study, Setting((n,) * n_tasks, T=400, **options), n_seeds, merge=merge
            )
            for n in (200, 2000)
        }
        draw_rise(ax, runs, name)
        yield forgets_less(f"{name}: more rows, less forgetting", runs)
        rise = np.abs(runs["n = 200"].rise)
        by_count = {f"K = {n_tasks}": rise[:, -1], "K = 2": rise[:, 1]}
        yield falls(f"{name}: fewer tasks, less forgetting", by_count)
    study.save(figure, "steps_and_tasks")


def width(study):
    figure, axes = panels(3)
    runs = {
        f"m = {m}": traces(study, Setting((5000,) * 3, m, **LARGER_D), 30)
        for m in (100, 300, 1000, 3000, 6000, 10_000)
    }
    errors = {label: trace.test_error[..., 0] for label, trace in runs.items()}
    draw_over_time(axes[0], errors, "Figure 5", "task 1's test error, %")
    draw_rise(axes[1], runs, "Figure 5")
    yield errs_less("Figure 5: a wider net, less test error (%)", runs)
    yield forgets_less("Figure 5: a wider net, less forgetting", runs)
    runs = {
        f"m = {m}": traces(study, Setting((200,) * 6, m, 20, 1000, noise=0.2, **GELU), 4, merge=20)
        for m in (30, 300, 3000)
    }
    draw_rise(axes[2], runs, "Figure 6")
    yield forgets_less("Figure 6: a wider net, less forgetting", runs)
    study.save(figure, "width")


def image_pairs(study):
    figure, axes = panels(3)
    mnist = {"m": 500, "activation": "gelu", "loss": "hinge", "images": study.images()}
    fashion = {"m": 2000, "eta": 0.05, "T": 2000, "max_norm": 1, "images": study.images("fashion")}
    experiments = [
        ("MNIST 0/1, 2/3", 50, ((0, 1), (2, 3)), mnist | {"eta": 3e-4, "T": 50}, 15, 1),
        ("MNIST 4/5, 6/7", 50, ((4, 5), (6, 7)), mnist | {"eta": 1e-3, "T": 200}, 15, 4),
        ("Fashion-MNIST", 200, ((0, 1), (2, 3), (6, 7), (8, 9)), fashion | RELU, 5, 100),
    ]
    for ax, (name, first, pairs, options, n_seeds, merge) in zip(axes, experiments, strict=True):
        runs = {}
        for n in (20, 100, 500):
            setting = Setting((first, *[n] * (len(pairs) - 1)), pairs=pairs, **options)
            runs[f"n = {n}"] = traces(
                study, setting, n_seeds, merge=merge, takes_hours=name == "Fashion-MNIST"
            )
        losses = {label: trace.train_loss[..., 0] for label, trace in runs.items()}
        draw_over_time(ax, losses, f"Figure 11, {name}", "task 1's training loss")
        # These tasks are related, so a later one may lower the first's loss. Keep the sign.
        rises = {label: trace.rise[:, -1] for label, trace in runs.items()}
        yield falls(f"Figure 11, {name}: larger later tasks, a smaller rise in loss", rises)
        if "max_norm" not in options:
            yield from at_other_scales(study, setting, n_seeds, merge)
    study.save(figure, "image_pairs")


def at_other_scales(study, setting, n_seeds, merge):
    """The paper gives no scale for MNIST. With pixels from 0 to 1, the longest image is 15 long."""
    for length in (15, 250):
        rises = {}
        for n in (20, 500):
            scaled = setting._replace(sizes=(setting.sizes[0], n), max_norm=length)
            rises[f"n = {n}"] = traces(study, scaled, n_seeds, merge=merge).rise[:, -1]
        yield falls(f"the same, with images of length at most {length}", rises)
