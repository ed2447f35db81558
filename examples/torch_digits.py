"""Watch a PyTorch training on scikit-learn's digits. It needs the extras `torch` and `examples`.

python examples/torch_digits.py --out runs/digits
torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/torch_digits.py --out runs/digits-ddp
metricsunits summary runs/digits-ddp
"""

import argparse
import os

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import metricsunits as mu

HELD_OUT = 297


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Linear(64, 64)
        self.head = nn.Linear(64, 10)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.hidden(images).relu())


def train(epochs: int, workers: int, out: str | None) -> None:
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    torch.manual_seed(0)
    pixels, digits = load_digits(return_X_y=True)
    images, labels = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(digits)
    data = TensorDataset(images[:-HELD_OUT], labels[:-HELD_OUT])
    sampler = DistributedSampler(data, ranks, rank)
    loader = DataLoader(data, batch_size=50 // ranks or 1, sampler=sampler, num_workers=workers)
    classifier = model = Classifier()
    if ranks > 1:
        dist.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(classifier)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)

    with mu.watch(model, optimizer, out=out) as run:
        for epoch in range(epochs):
            sampler.set_epoch(epoch)
            for x, y in run.batches(loader):
                with run.span("forward"):
                    loss = nn.functional.cross_entropy(model(x), y)
                with run.span("backward"):
                    loss.backward()
                optimizer.step()
                optimizer.zero_grad()
                run.step(loss=loss)

    if rank == 0:
        accuracy = (classifier(images[-HELD_OUT:]).argmax(1) == labels[-HELD_OUT:]).float().mean()
        print(f"accuracy on held-out digits {accuracy:.3f}; recorded in {run.folder}")
    if ranks > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--workers", type=int, default=0, help="loader processes for each rank")
    parser.add_argument("--out", help="run folder (default: runs/<date-time>)")
    train(**vars(parser.parse_args()))
