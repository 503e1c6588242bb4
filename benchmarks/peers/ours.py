"""This library's entries."""

import numpy as np
from sklearn.preprocessing import FunctionTransformer

import sklearn_cl


def mlp(seed, epochs, batch_size, device, **options):
    return sklearn_cl.ContinualMLPClassifier(
        max_epochs=epochs, batch_size=batch_size, device=device, random_state=seed, **options
    )


def ridge(seed, width):
    features = sklearn_cl.RandomReLUFeatures(width, random_state=seed)
    return sklearn_cl.ContinualRidgeClassifier(features=features)


def ridge_on_patches(seed, n_filters):
    filters = np.random.default_rng(seed).normal(scale=1 / 7, size=(n_filters, 1, 7, 7))
    features = FunctionTransformer(pooled_patches, kw_args={"filters": filters})
    return sklearn_cl.ContinualRidgeClassifier(features=features)


def pooled_patches(X, filters):
    """Random convolutions, a ReLU, and means over a 4 × 4 grid. Nothing is fitted."""
    import torch  # here, so that it does not count towards the other ridge's memory
    from torch.nn import functional

    side, filters = round(X.shape[1] ** 0.5), torch.tensor(filters, dtype=torch.float32)
    parts = (
        functional.adaptive_avg_pool2d(functional.conv2d(images, filters).relu_(), 4).flatten(1)
        for images in torch.tensor(X, dtype=torch.float32).view(-1, 1, side, side).split(32)
    )
    return torch.cat(list(parts)).numpy()
