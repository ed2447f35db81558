"""Datasets in a module of their own, so that spawned workers can import them."""

import random
import time

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset, get_worker_info


class Noisy(Dataset):
    """Draws on all three random streams. Sample 0 is slow, so that later batches overtake it."""

    def __len__(self):
        return 8

    def __getitem__(self, index):
        time.sleep(0.05 if index == 0 else 0.002)
        return torch.tensor([index, torch.rand(1).item(), random.random(), np.random.rand()])


class Stream(IterableDataset):
    """Shared out by a `worker_init_fn` that writes to the worker's copy, as PyTorch's manual does it."""

    values = range(7)

    def __iter__(self):
        return (torch.tensor([value, torch.rand(1).item()]) for value in self.values)


def share_out(worker):
    dataset = get_worker_info().dataset
    assert type(dataset) is Stream
    dataset.values = range(5, 7) if worker else range(5)


class SelfTimed(Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        start, info = time.time(), get_worker_info()
        time.sleep(0.01)
        return index + 100, info.id if info else -1, start, time.time()


class Broken(Noisy):
    def __getitem__(self, index):
        raise KeyError("no such sample")
