"""The floor: the quickest plain loop, with sliced tensors and fused Adam."""

import torch
from torch import nn


class Loop:
    def __init__(self, seed, epochs, batch_size, device):
        torch.manual_seed(seed)
        self.net = nn.Sequential(nn.Linear(784, 500), nn.ReLU(), nn.Linear(500, 10)).to(device)
        self.optimizer = torch.optim.Adam(self.net.parameters(), 1e-3, fused=True)
        self.epochs, self.batch_size, self.device = epochs, batch_size, device

    def partial_fit(self, X, y, task):
        X, y = (torch.as_tensor(values, device=self.device) for values in (X, y))
        for _ in range(self.epochs):
            for rows in torch.randperm(len(X), device=self.device).split(self.batch_size):
                self.optimizer.zero_grad()
                loss = nn.functional.cross_entropy(self.net(X.index_select(0, rows)), y[rows])
                loss.backward()
                self.optimizer.step()
        loss.item()  # waits for a GPU to finish

    @torch.no_grad()
    def predict(self, X):
        return self.net.eval()(torch.as_tensor(X, device=self.device)).argmax(1).cpu().numpy()
