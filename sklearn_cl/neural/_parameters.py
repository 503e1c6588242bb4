"""The parameters that the nets share: their constraints, their descriptions and their storage."""

from numbers import Integral, Real
from typing import Any

import torch

from .._core.classifier import BaseContinualClassifier
from .._core.docstrings import shared_docs
from .._core.learner import BaseContinualRegressor
from .._core.memory import MEMORY_CONSTRAINTS
from .._sklearn_compat import Interval, StrOptions
from ._losses import LOSSES
from ._settings import OPTIMIZERS
from ._tuned import MIN_ROWS_OF_CLASS
from .memory import PENALTIES
from .training import without_tensors

_NET_CONSTRAINTS = MEMORY_CONSTRAINTS | {
    "penalty": [StrOptions(PENALTIES.keys()), None],
    "alpha": [*MEMORY_CONSTRAINTS["alpha"], StrOptions({"auto"})],
    "optimizer": [StrOptions(OPTIMIZERS.keys()), callable],
    "learning_rate": [Interval(Real, 0, None, closed="neither"), StrOptions({"auto"})],
    "learning_rate_schedule": [StrOptions({"linear", "constant"})],
    "max_epochs": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"})],
    "batch_size": [Interval(Integral, 1, None, closed="left"), None],
    "early_stopping": ["boolean"],
    "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
    "n_iter_no_change": [Interval(Integral, 1, None, closed="left")],
    "replay_size": [Interval(Integral, 0, None, closed="left")],
    "rehearsal": ["boolean", StrOptions({"auto"})],
    "max_groups": [Interval(Integral, 1, None, closed="left")],
    "min_group_size": [Interval(Integral, MIN_ROWS_OF_CLASS, None, closed="left")],
    "callbacks": [list, tuple, None],
    "device": [str, torch.device],
}
CLASSIFIER_CONSTRAINTS = {
    **BaseContinualClassifier._parameter_constraints,
    **_NET_CONSTRAINTS,
    "loss": [StrOptions(LOSSES.keys())],
    "head": [StrOptions({"trained", "solved"})],
}
REGRESSOR_CONSTRAINTS = {
    **BaseContinualRegressor._parameter_constraints,
    **_NET_CONSTRAINTS,
    "loss": [StrOptions({name for name, loss in LOSSES.items() if loss.is_for_values})],
}


def keep_arguments(arguments: dict[str, Any]) -> None:
    """Set an attribute of ``self`` for each other argument, given a constructor's ``locals()``.

    scikit-learn reads an estimator's parameters from its signature, so each net writes its own.
    """
    estimator = arguments["self"]
    for name, value in arguments.items():
        if name != "self":
            setattr(estimator, "_module_params" if name == "module_options" else name, value)


def with_plain_callbacks(params: dict[str, Any]) -> dict[str, Any]:
    """Return parameters to store, in which the callbacks hold no tensors."""
    if isinstance(callbacks := params.get("callbacks"), list | tuple):
        return params | {"callbacks": type(callbacks)(map(without_tensors, callbacks))}
    return params


NET_DOCS = shared_docs(
    module="""
    module : torch.nn.Module, or a class or function that makes one
        It takes a batch of rows, of any shape, and returns a row of scores for each. It is
        copied and never changed. Parameters with ``requires_grad=False`` stay as they are.
        X reaches it unscaled: as floats, or as integers if it takes no floats. A final
        ``Linear`` of another size than the first call needs is made anew. In float32, a
        prediction's last digits can depend on the rest of its batch. torch cannot pickle a module
        with parametrizations, but ``save`` can store it.
    """,
    feeding="""
    transform : callable, default=None
        A function from a batch of rows, a tensor on the training device, to the batch to train on,
        as for augmentation. It applies to replayed rows too, and never to predictions. What it
        draws from torch is seeded by ``random_state``.
    n_jobs : int, default=None
        The number of worker processes that read X if it is a torch ``Dataset``. None reads it in
        this process, and -1 starts one for each core.
    """,
    head="""
        "solved" keeps each class's weight and mean, and one covariance, of the last layer's inputs.
        After training it carries those through a linear map from the old inputs to the new, and
        makes the last layer their linear discriminant. Callbacks see the trained layer.
    """,
    module_options="""
    **module_options
        ``module__name=value`` is passed to the module's constructor, and can be searched.
    """,
    trained_module="""
    module_ : torch.nn.Module
        A copy of the trained module, on the CPU and in eval mode.
    """,
    column_kinds="""
    column_kinds_ : dict
        How each column of X is read, as in :class:`TableFeatures`.
    """,
    class_loss="""
    loss : {"squared_error", "log_loss", "hinge", "linear"}, default="squared_error"
        The squared error is on one-hot targets (±1 under "ntk"). It forgets least, as it
        stays quadratic however far the outputs move. Hinge and linear loss, 1 − y·f, set
        each class against the rest.
    """,
    hidden_layer_sizes="""
        The width of each hidden layer. "auto" is (500,) for over 48 columns of numbers in one
        unit, such as pixels or embeddings, and under "ntk". It is (128, 128) for other tables.
    """,
    net="""
    activation : {"relu", "gelu", "tanh", "quadratic"}, default="relu"
        "quadratic" is t²/2.
    parametrization : {"standard", "ntk"}, default="standard"
        "standard" has biases, trains every layer, and takes raw frames, whose units it freezes
        at the first call. "ntk" is the papers' net, in float64 on X as it is: one hidden layer
        of m units with N(0, 1) weights, no biases, and a fixed second layer of ±1/√m.
    """,
    options="""
        How old rows are protected. "lwf" stores nothing, and holds the old outputs and the last
        layer's inputs on the new rows. The others store a curvature H: for p weights, "kfac" keeps
        in² + out² floats per layer, "sketch" s·p per task, "exact" min(n·n_outputs, p)·p, "ewc",
        "si" and "mas" p, and the rest next to none.
    %(lam)s
    sketch_size : int, default=None
        s. For "sketch", None takes 100. For "kfac" it caps the rank of each factor, and
        None caps only those wider than 2,048, at 256.
    sketch : {"count", "gaussian"}, default="count"
        The kind of random matrix, for "sketch". A count sketch takes one backward pass over
        the rows, and a Gaussian one s of them.
    damping : float or "auto", default="auto"
        ν, the cost of moving a hidden layer's pre-activations on the old rows. It keeps
        that layer's input second moments. "auto" follows the size of the pre-activations,
        and is 0 but for "kfac", "sketch" and "exact". It grows as the mix of classes shifts.
        Under such a shift, and under "sketch", it also holds the output layer.
    alpha : float or "auto", default="auto"
        α, the ridge on all weights but the biases. Under "auto" and Adam, a fifth of a call's
        rows, and about 1,000 at most, wait for the last 30%% of the epochs if their errors are
        needed. Those set a perceptron's α in proportion to the noise, and calibrate a trained
        head under any loss but the log loss. For a module, "ntk", other optimizers, and later
        calls that protect nothing, "auto" is 0 in a classifier and 0.5 in a regressor.
    %(decay)s
    optimizer : {"adam", "sgd"} or a class of torch.optim, default="adam"
        It starts afresh at each call. "sgd" has no momentum. To give a class its arguments,
        use ``functools.partial``.
    learning_rate : float or "auto", default="auto"
        The peak step size on the objective divided by the call's total weight. "auto"
        follows each layer's width for Adam, and in a classifier the batch size. A module
        under a solved head gets about 0.002, and less if the call's rows are unlike the old ones.
        A pretrained module gets a small share of its weights' size. For SGD it follows the largest
        curvature. Other optimizers take their own default.
    learning_rate_schedule : {"linear", "constant"}, default="linear"
        "linear" warms up over the first 5%% of a call's steps, then falls to zero.
    max_epochs : int or "auto", default="auto"
        Passes over each call's rows. "auto" takes at least 4, and more on small tasks: up
        to 200 to make 1,000 steps in a classifier, or 400 in a regressor.
        A few rows among many like them get only their share of those steps.
    batch_size : int or None, default=128
        The most rows in a step. None takes them all.
    early_stopping : bool, default=False
        Whether to stop, and go back to the best epoch, once the penalty plus the loss on
        rows held out of the call stops falling. Those rows are protected like the rest.
    validation_fraction : float, default=0.1
        The share of rows held out, for early stopping or for a callback that watches
        validation rows. A call too small to spare a row trains on all.
    n_iter_no_change : int, default=10
        The epochs without progress after which to stop early.
    replay_size : int, default=0
        The number of old rows to keep and train on again, beside any penalty. They are
        shared evenly between the classes, or a regressor's tasks, and chosen to cover each.
    rehearsal : bool or "auto", default="auto"
        Whether to keep the moments of groups of neighbouring rows, and to train on fresh rows
        drawn from them. ``lam`` and ``decay`` weigh those as they do the curvature. "auto" is on
        under "kfac" with automatic damping and no replay, within ``max_memory_bytes``. Rows of
        over 512 values are then drawn only when the classes shift, and of over 4,096 never.
        The groups are not anonymous.
    max_groups : int, default=512
        The most groups to keep. Past it, the nearest groups of a class merge.
    min_group_size : int, default=20
        The fewest rows in a group, at least 5. A class with fewer keeps only its mean and
        variances, and one of under 5 rows is left to the penalty.
    callbacks : list of skorch callbacks, default=None
        They see a fresh skorch net at each call. Scoring callbacks get y as it was given,
        and the others get the targets of the loss.
    device : str or torch.device, default="auto"
        "auto" is CUDA where there is one, and otherwise the CPU. The fitted state always
        lives in numpy arrays.
    %(bookkeeping)s
    """,
    attributes="""
    alpha_ : float
        The α at the end of the last call.
    history_ : list of dict
        A record per epoch, with "task", "epoch", "train_loss" (without the penalty),
        "valid_loss" (with it) if rows are held out, and the scores of callbacks. It holds each
        task's last call, and up to 1,000 epochs before that.
    %(fitted)s
    """,
)
