"""scikit-learn's entries."""

import numpy as np
from sklearn.linear_model import RidgeClassifier, SGDClassifier
from sklearn.neural_network import MLPClassifier

from sklearn_cl import RandomReLUFeatures


class Epochs:
    def __init__(self, model, epochs):
        self.model, self.epochs, self.predict = model, epochs, model.predict

    def partial_fit(self, X, y, task):
        for _ in range(self.epochs):
            self.model.partial_fit(X, y, classes=range(10))


def mlp(seed, epochs, batch_size, device):
    return Epochs(MLPClassifier((500,), batch_size=batch_size, random_state=seed), epochs)


def sgd(seed, epochs, batch_size, device):
    return Epochs(SGDClassifier(random_state=seed), epochs)


class RefittedRidge:
    """Keeps the features of every row, computed once, and fits on all after each task."""

    def __init__(self, seed, width):
        self.features = RandomReLUFeatures(width, random_state=seed)
        self.Z, self.y = np.empty((0, width), np.float32), np.empty(0, int)

    def partial_fit(self, X, y, task):
        self.Z, self.y = np.vstack([self.Z, self.features.fit_transform(X)]), np.r_[self.y, y]
        self.model = RidgeClassifier().fit(self.Z, self.y)

    def predict(self, X):
        return self.model.predict(self.features.transform(X))
