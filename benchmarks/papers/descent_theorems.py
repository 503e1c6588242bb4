"""Theorems 1 to 4 and Proposition 1 of the second paper, measured."""

import copy
import math

import numpy as np

from sklearn_cl import ContinualMLPClassifier, theory

from .descent_runs import LOSSES, PLAIN_DESCENT, quadratic_margins, xor_stream
from .study import Claim, draw_band, panels, slope_claim, spread, verdict

NOISE = 0.1


def loss_change(n, K, T, m, d, seed):
    """Return the change of the first task's training loss, at η = 2 under the linear loss."""
    tasks = list(xor_stream([n] * K, d, NOISE, seed))
    forms = theory.simulate_quadratic_net(
        tasks, width=m, step_size=2, n_steps=T, loss="linear", random_state=seed
    )
    return -quadratic_margins(forms[-1] - forms[1], *tasks[0][:2]).mean()


def rate_run(base, name, values, seed):
    """Vary one size. Of the width's effect, count only what the infinite net does not share."""
    limit = loss_change(**base, seed=seed) if name == "m" else 0
    return [abs(loss_change(**base | {name: value}, seed=seed) - limit) for value in values]


def forgetting_rates(study):
    base = {"n": 1000, "K": 3, "T": 100, "m": math.inf, "d": 50}
    base |= study.pick(quick={"n": 10, "T": 2, "d": 6}, reduced={})
    sweeps = {
        "n": (study.pick(quick=[10, 40], reduced=[250, 1000, 4000, 16_000]), -0.5, "sampling"),
        "K": (study.pick(quick=[2, 3], reduced=[2, 3, 5, 9, 17]), 0.5, "sampling"),
        "T": (study.pick(quick=[2, 4], reduced=[25, 50, 100, 200, 400]), 1, "sampling"),
        "m": (study.pick(quick=[1e6, 1e8], reduced=[1e4, 1e6, 1e8, 1e10, 1e12]), -0.5, "width"),
    }
    seeds = range(study.pick(quick=2, reduced=50))
    figure, axes = panels(2, 2)
    ratios = []
    for ax, (name, (values, slope, term)) in zip(axes, sweeps.items(), strict=True):
        changes = np.array([study.run(rate_run, base, name, values, seed) for seed in seeds])
        bounds = [_bound(base | {name: value})[term] for value in values]
        ratios.append(np.max(changes / bounds))
        x, label = (np.subtract(values, 1), "K − 1") if name == "K" else (values, name)
        draw_band(ax, x, changes, marker="o", label="measured")
        scale = np.exp(np.mean(np.log(changes.mean(axis=0) / bounds)))
        ax.plot(x, np.multiply(bounds, scale), "--", label=f"{term} term × {scale:.1g}")
        what = "difference from m = ∞" if name == "m" else "|change| of task 1's loss"
        ax.set(xscale="log", yscale="log", xlabel=label, ylabel=what)
        ax.legend()
        yield slope_claim(f"Theorem 1: forgetting against {label}", slope, x, changes)
    study.save(figure, "forgetting_rates")
    claim = "Theorem 1: forgetting over the bound's term, in any of these runs"
    yield Claim(claim, "at most 1", f"at most {max(ratios):.1g}", verdict(max(ratios) <= 1))


def _bound(sizes):
    d, n, m, K, T = (sizes[letter] for letter in "dnmKT")
    return theory.train_forgetting_bound(
        n_features=d, n_samples=n, width=m, n_tasks=K, step_size=2, n_steps=T
    )


def worst_task(d, n_tasks, seed):
    """Return the largest training error and hinge loss of any task, at Theorem 2's sizes."""
    sizes = theory.xor_requirements(n_features=d, n_tasks=n_tasks, step_size=d**2 / 25)
    tasks = list(xor_stream([sizes["n_samples"]] * n_tasks, d, NOISE, seed))
    # A margin grows by ηT/2d², so the hidden constant in ηT must exceed 2. This takes 4.
    form = theory.simulate_quadratic_net(
        tasks,
        width=float(sizes["width"]),
        step_size=d**2 / 25,
        n_steps=4 * sizes["n_steps"],
        random_state=seed,
    )[-1]
    margins = [quadratic_margins(form, X, y) for X, y, _ in tasks]
    return max(np.mean(m <= 0) for m in margins), max(LOSSES["hinge"](m).mean() for m in margins)


def train_error(study):
    d, n_seeds = study.pick(quick=(6, 2), reduced=(30, 10))
    errors, losses = np.transpose([study.run(worst_task, d, 3, seed) for seed in range(n_seeds)])
    yield Claim(
        f"Theorem 2: every task's training error and loss end below 0.05 (d = {d})",
        "o(1)",
        f"error {spread(errors)}, loss {spread(losses)}",
        verdict(max(errors.max(), losses.max()) < 0.05),
    )


def gap_run(n, T, seed, d=10, eta=10.0, m=1e12):
    """Estimate the first of two tasks' delayed gap under the log loss, beside Theorems 3 and 4.

    Two samples of that task serve as each other's test rows. Their sampling noise, which is
    far larger than the gap, then cancels.
    """
    (X, y, _), later = xor_stream([2 * n, n], d, 0.5, seed)
    samples = [(X[:n], y[:n], 0), (X[n:], y[n:], 0)]

    def loss(form, task):
        return LOSSES["log_loss"](quadratic_margins(form, *task[:2])).mean()

    gaps, bounds = [], []
    for own, other in (samples, samples[::-1]):
        steps = [own] * T + [later] * T
        forms = theory.simulate_quadratic_net(
            steps, width=m, step_size=eta, n_steps=1, loss="log_loss", random_state=seed
        )
        gaps.append(loss(forms[-1], other) - loss(forms[-1], own))
        losses = np.reshape(list(map(loss, forms, steps)), (2, T))
        bounds.append(theory.self_bounded_gap_bound(losses, n_samples=n, width=m, step_size=eta))
    plain = theory.generalization_gap_bound(
        n_samples=n, width=m, n_tasks=2, step_size=eta, n_steps=T
    )
    return np.mean(gaps), plain, np.mean(bounds)


def generalization_gap(study):
    sizes = study.pick(quick=[10, 20], reduced=[50, 100, 200, 400, 800])
    horizons = study.pick(quick=[2, 4], reduced=[25, 50, 100, 200, 400])
    seeds = range(study.pick(quick=2, reduced=20))
    by_n = np.array([[study.run(gap_run, n, horizons[1], s) for n in sizes] for s in seeds])
    by_T = np.array([[study.run(gap_run, sizes[1], T, s) for T in horizons] for s in seeds])
    figure, axes = panels(2)
    for ax, name, x, values in zip(axes, "nT", [sizes, horizons], [by_n, by_T], strict=True):
        for i, label in enumerate(["measured", "Theorem 3", "Theorem 4"]):
            draw_band(ax, x, values[..., i], label=label, ls="--" if i else "-")
        ax.set(xscale="log", yscale="log", xlabel=name, ylabel="delayed generalisation gap")
        ax.legend()
    study.save(figure, "generalization_gap")

    yield slope_claim("Theorem 3: the gap against n", -1, sizes, by_n[..., 0])
    means = np.concatenate([by_n, by_T], axis=1).mean(axis=0)
    for theorem, bounds in [(3, means[:, 1]), (4, means[:, 2])]:
        ratio = np.max(means[:, 0] / bounds)
        claim = f"Theorem {theorem}: the mean gap over its bound"
        yield Claim(claim, "at most 1", f"at most {ratio:.1g}", verdict(ratio <= 1))
    growth = by_T[:, -1] / by_T[:, 0]
    yield Claim(
        f"Theorem 4: its bound grows more slowly than T, here by {horizons[-1] // horizons[0]}",
        "polylogarithmic",
        f"bound × {spread(growth[:, 2])}, gap × {spread(growth[:, 0])}",
        verdict(growth[:, 2].mean() < growth[:, 1].mean()),
    )


def l2_run(width, lams, T, eta, seed, n=100):
    """Per λ, return the measured α_T, and the relative miss of the run with a smaller step."""
    first, (X, y, _) = xor_stream([n, n], 10, NOISE, seed)
    net = ContinualMLPClassifier(
        parametrization="ntk",
        activation="quadratic",
        hidden_layer_sizes=width,
        loss="linear",
        learning_rate=eta,
        max_epochs=T,
        random_state=seed,
        **PLAIN_DESCENT | {"penalty": "l2"},
    ).partial_fit(*first)

    def change(**options):
        moved = copy.deepcopy(net).set_params(**options).partial_fit(X, y, 1)
        return moved.decision_function(X) - net.decision_function(X)

    one_step, results = change(lam=0, max_epochs=1), []
    for lam in lams:
        held = change(lam=n * lam)
        step = theory.effective_step_size(step_size=eta, lam=lam, n_steps=T)
        miss = np.linalg.norm(held - change(lam=0, learning_rate=step)) / np.linalg.norm(held)
        results.append([held @ one_step / (one_step @ one_step), miss])
    return results


def l2_as_a_smaller_step(study):
    width, horizons = study.pick(quick=(20, [2, 4]), reduced=(5000, [10, 30, 100]))
    lams = study.pick(quick=[0.1], reduced=[0.01, 0.03, 0.1, 0.3])
    seeds, eta = range(study.pick(quick=2, reduced=3)), 1.0
    runs = np.array([[study.run(l2_run, width, lams, T, eta, s) for T in horizons] for s in seeds])
    alphas, misses = runs[..., 0].mean(axis=0), runs[..., 1].max(axis=(1, 2))

    def alpha(lam, T):
        return T / eta * theory.effective_step_size(step_size=eta, lam=lam, n_steps=T)

    figure, (by_lam, by_steps) = panels(2)
    fine_lams, steps = np.geomspace(0.003, 1), range(1, horizons[-1] + 1)
    for T, measured in zip(horizons, alphas, strict=True):
        by_lam.plot(fine_lams, [alpha(lam, T) for lam in fine_lams], label=f"t = {T}")
        by_lam.plot(lams, measured, "k.")
    for lam, measured in zip(lams, alphas.T, strict=True):
        by_steps.plot(steps, [alpha(lam, T) for T in steps], label=f"λ = {lam}")
        by_steps.plot(horizons, measured, "k.")
    by_lam.set(xscale="log", xlabel="λ", ylabel="α", title="Figure 7; dots are the real net")
    by_steps.set(xlabel="t")
    by_lam.legend()
    by_steps.legend()
    study.save(figure, "l2_as_a_smaller_step")
    yield Claim(
        f"Proposition 1: L2 and a smaller step differ by under 5% (m = {width})",
        "0 at m = ∞",
        f"at worst {spread(100 * misses)} %",
        verdict(misses.max() < 0.05),
    )
