"""Avalanche's entries, with no metrics or loggers to slow them down."""

import torch
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.utils import as_taskaware_classification_dataset
from avalanche.training import EWC, Replay
from avalanche.training.plugins import EvaluationPlugin
from torch.utils.data import TensorDataset

from .plain_torch import Loop


class Strategy(Loop):
    """Online EWC if ``lam`` is given, and otherwise replay."""

    def __init__(self, lam=None, replay_size=None, **shared):
        super().__init__(**shared)
        options = {
            "model": self.net,
            "optimizer": self.optimizer,
            "criterion": torch.nn.CrossEntropyLoss(),
            "train_mb_size": self.batch_size,
            "train_epochs": self.epochs,
            "device": self.device,
            "evaluator": EvaluationPlugin(loggers=[]),
        }
        if lam is None:
            self.strategy = Replay(mem_size=replay_size, **options)
        else:
            self.strategy = EWC(ewc_lambda=lam, mode="online", decay_factor=1.0, **options)

    def partial_fit(self, X, y, task):
        rows = TensorDataset(torch.from_numpy(X), torch.from_numpy(y))
        rows.targets = y.tolist()
        dataset = as_taskaware_classification_dataset(rows)
        self.strategy.train(benchmark_from_datasets(train=[dataset]).train_stream[0], num_workers=0)
