"""Theorems 1 to 4 of the first paper, measured."""

import numpy as np
from scipy.optimize import minimize_scalar
from sklearn.preprocessing import normalize

from sklearn_cl import ContinualRidge, ContinualRidgeClassifier, SketchedJacobianRegressor, theory
from sklearn_cl.datasets import make_gaussian_mixture_tasks, make_regression_tasks

from .study import Claim, draw_band, panels, slope_claim, spread, verdict, verdict_on_order

UNDAMPED = {"alpha": 0, "damping": 0, "sketch": "gaussian"}
HYPERCUBE = normalize([[1, 1, 1, 1, 1], [1, 1, 1, -1, -1]]), 0.4
COUNTER_EXAMPLE = normalize([[1, -0.8, 0.8], [-1, 0.5, -0.8]]), 0.05


def linear_run(n_tasks, n_rows, n_features, size, seed):
    """Return the distances to the joint solution, and the two-task distances over their bounds."""
    stream = make_regression_tasks(n_tasks, n_rows, n_features, random_state=seed)
    sketched = ContinualRidge(penalty="sketch", sketch_size=size, random_state=seed, **UNDAMPED)
    joint = ContinualRidge(penalty="exact", alpha=0)
    ours, exact = (
        np.array([model.partial_fit(*task).coef_ for task in stream])
        for model in (m.set_params(fit_intercept=False) for m in (sketched, joint))
    )
    distances = np.linalg.norm(ours - exact, axis=1)

    (X_old, _, _), (X_new, y_new, _) = stream[:2]
    residuals = np.r_[np.zeros(n_rows), y_new - X_new @ ours[0]]
    coefs = stream.definition["coefs"][:2]
    terms = theory.regression_error_bound(coefs, n_samples=n_rows, sketch_size=size, noise=0.1)
    return distances, [
        distances[1] / theory.sketched_descent_bound(X_old, X_new, residuals, size),
        np.linalg.norm(ours[1] - coefs.mean(axis=0)) / sum(terms.values()),
    ]


def linear_models(study):
    n_tasks, n_rows, n_features, n_seeds = study.pick(
        quick=(3, 50, 3, 2), reduced=(12, 2000, 20, 20)
    )
    sizes = study.pick(quick=[10, 40], reduced=[40, 80, 160, 320, 640])
    runs = [
        [study.run(linear_run, n_tasks, n_rows, n_features, size, seed) for size in sizes]
        for seed in range(n_seeds)
    ]
    distances, ratios = (np.array([[run[i] for run in row] for row in runs]) for i in (0, 1))

    few_rows, many_features, size = study.pick(quick=(4, 20, 2), reduced=(20, 400, 10))
    wide_runs = [
        study.run(linear_run, n_tasks, few_rows, many_features, size, s) for s in range(n_seeds)
    ]
    by_regime = {
        f"n = {n_rows}, d = {n_features}, s = {sizes[0]}": distances[:, 0],
        f"n = {few_rows}, d = {many_features}, s = {size}": np.array([r[0] for r in wide_runs]),
    }

    figure, (by_size, by_task) = panels(2)
    draw_band(by_size, sizes, distances[..., 1], marker="o", label="measured")
    draw_band(by_size, sizes, distances[..., 1] / ratios[..., 0], ls="--", label="Theorem 1 (ii)")
    by_size.set(xscale="log", yscale="log", xlabel="s", ylabel="distance to the joint solution")
    by_size.set_title("Two linear tasks")
    for label, values in by_regime.items():
        draw_band(by_task, range(1, n_tasks + 1), values, label=label)
    by_task.set(xlabel="tasks learned", title="More tasks")
    by_size.legend()
    by_task.legend(fontsize=8)
    study.save(figure, "linear_models")

    claim = "Theorem 1: the distance to the joint solution falls with s"
    yield slope_claim(claim, -0.5, sizes, distances[..., 1])
    for name, ratio in zip(["Theorem 1 (ii)", "Equation 6"], ratios.T, strict=True):
        ours = f"{spread(ratio)}, at most {ratio.max():.2f}"
        yield Claim(f"{name}: distance over bound", "at most 1", ours, verdict(ratio.max() <= 1))
    for label, values in by_regime.items():
        yield Claim(
            f"Section 5.2: the distance grows with the tasks ({label})",
            "in words",
            f"{spread(values[:, 1])} after 2, {spread(values[:, -1])} after {n_tasks}",
            verdict_on_order(values[:, 1], values[:, -1]),
        )


def wide_net_run(n_rows, n_features, width, sizes, seed):
    """Return the risk of joint training, and per s the risk, the distance to it, and the bound."""
    rng = np.random.default_rng(seed)
    centres, teacher = normalize(rng.normal(size=(2, n_features))), rng.normal(size=n_features)

    def draw(count):
        X = normalize(rng.normal(np.repeat(centres, count, axis=0), n_features**-0.5))
        return X, np.tanh(X @ teacher)

    (X, y), (X_test, y_test) = draw(n_rows), draw(1000)
    spectrum = np.linalg.eigvalsh(theory.relu_tangent_kernel(X))
    step = 0.25 / spectrum[-1]  # a small sketch overshoots the largest curvature
    steps = theory.wide_net_steps(n_samples=n_rows, step_size=step, smallest_eigenvalue=spectrum[0])

    def predict(task_id, **options):
        net = SketchedJacobianRegressor(
            parametrization="ntk",
            hidden_layer_sizes=width,
            optimizer="sgd",
            batch_size=None,
            learning_rate=step * (len(X) if task_id is None else n_rows),
            learning_rate_schedule="constant",
            max_epochs=steps,
            random_state=seed,
            **UNDAMPED,
            **options,
        )
        return net.fit(X, y, task_id=task_id).predict(X_test)

    def risk(predictions):
        return np.minimum(np.abs(predictions - y_test), 1).mean()

    joint, by_size = predict(None, penalty=None), []
    for size in sizes:
        ours = predict(np.repeat([0, 1], n_rows), sketch_size=size)
        bound = sum(theory.wide_net_risk_bound(X, y, size).values())
        by_size.append([risk(ours), np.abs(ours - joint).mean(), bound])
    return risk(joint), by_size


def wide_nets(study):
    shape = study.pick(quick=(3, 8, 20), reduced=(40, 20, 500), full=(100, 20, 10_000))
    sizes = study.pick(quick=[4, 16], reduced=[4, 16, 64, 256])
    seeds = range(study.pick(quick=2, reduced=5))
    runs = [study.run(wide_net_run, *shape, sizes, seed) for seed in seeds]
    joint = np.array([run[0] for run in runs])
    risks, distances, bounds = np.moveaxis([run[1] for run in runs], -1, 0)

    figure, (ax,) = panels(1)
    draw_band(ax, sizes, bounds, ls="--", label="Theorem 2")
    draw_band(ax, sizes, risks, marker="o", label="risk of RSJ")
    draw_band(ax, sizes, distances, marker="o", label="distance to joint training")
    ax.axhline(joint.mean(), color="grey", ls=":", label="risk of joint training")
    ax.set(xscale="log", yscale="log", xlabel="s", title="A wide ReLU net on two tasks")
    ax.legend(fontsize=8)
    study.save(figure, "wide_nets")

    holds = verdict((risks <= bounds).all())
    yield Claim(
        f"Theorem 2: the risk is below the bound (s = {sizes[-1]})",
        f"bound {spread(bounds[:, -1], '.1f')}",
        f"{spread(risks[:, -1])}; joint training {spread(joint)}",
        f"{holds}, but the bound exceeds the largest loss, 1" if bounds.min() > 1 else holds,
    )
    yield Claim(
        "Theorem 2: predictions near those of joint training as s grows",
        "in words",
        f"{spread(distances[:, 0])} at s = {sizes[0]}, {spread(distances[:, -1])} at {sizes[-1]}",
        verdict_on_order(distances[:, -1], distances[:, 0]),
    )


def population_risks(means, noise, penalty, lams):
    """Return the risk at each λ, and the best λ with its risk."""

    def risk(lam):
        coef = theory.mixture_solution(means, noise, penalty=penalty, lam=lam)
        return theory.mixture_risk(coef, means, noise)

    risks = np.array([risk(lam) for lam in lams])
    near = lams[max(risks.argmin() - 1, 0) : risks.argmin() + 2]
    best = minimize_scalar(risk, bounds=near[[0, -1]], options={"xatol": 1e-12})
    return risks, best.x, best.fun


def sample_risk(means, noise, penalty, lam, n_rows, seed):
    stream = make_gaussian_mixture_tasks(2, n_rows, means=means, noise=noise, random_state=seed)
    X, y, task = stream.stack()
    model = ContinualRidgeClassifier(penalty=penalty, alpha=0, fit_intercept=False)
    model.set_params(lam=lam * n_rows if penalty == "l2" else lam).fit(X, y, task_id=task)
    return theory.mixture_risk(model.coef_.ravel(), means, noise)


def mixtures(study):
    n_lams, n_rows, n_seeds = study.pick(quick=(41, 100, 2), reduced=(2001, 1_000_000, 5))
    lams = np.geomspace(1e-4, 1e4, n_lams)
    figure, axes = panels(2)
    for ax, (theorem, title, (means, noise)) in zip(
        axes,
        [(3, "the hypercube", HYPERCUBE), (4, "the counter-example", COUNTER_EXAMPLE)],
        strict=True,
    ):
        optimum = theory.mixture_risk(means.sum(axis=0), means, noise)
        ax.axhline(optimum, color="grey", ls=":", label="optimum")
        for penalty in ("ewc", "l2"):
            risks, lam, best = study.run(population_risks, means, noise, penalty, lams)
            sampled = [
                study.run(sample_risk, means, noise, penalty, lam, n_rows, seed)
                for seed in range(n_seeds)
            ]
            ax.plot(lams, risks, label=penalty.upper())
            ratio = best / optimum
            yield Claim(
                f"Theorem {theorem}: best risk of {penalty.upper()} over the optimum, on {title}",
                "1" if theorem == 3 else "at least 1.5",
                f"{ratio:.2f}; the estimator {spread(np.divide(sampled, optimum), '.2f')}",
                verdict(ratio < 1.001 if theorem == 3 else ratio >= 1.5),
            )
        ax.set(xscale="log", xlabel="λ", ylabel="Bayes risk", title=title.capitalize())
        ax.legend()
    study.save(figure, "mixtures")
