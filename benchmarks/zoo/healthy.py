"""Healthy runs, most of them with something that looks like a fault."""

import math

import torch

from benchmarks.zoo.cases import case
from benchmarks.zoo.faults import DELAY, run_for


@case(variants=6, quick=True)
def plain(t):
    t.options["activations"] = True


@case(ranks=2, quick=True)
def replicas_with_buffers(t):
    """The batch norm's running statistics differ between the ranks."""


@case(variants=2, quick=True)
def loss_scaler_that_skips(t):
    t.scaler, t.half_forward = torch.amp.GradScaler("cpu", 2.0**24, growth_interval=10), True


@case(variants=2)
def loss_scaler_with_no_optimizer_shown(t):
    loss_scaler_that_skips(t)
    t.shows_optimizer = False


@case(quick=True)
def frozen_on_purpose(t):
    t.layer.requires_grad_(False)


@case(variants=2)
def thawed_later(t):
    t.layer.requires_grad_(False)
    t.on("load", lambda: t.layer.requires_grad_(True), once=True)


@case(models=("transformer",), optimizers=("adam",), variants=1, quick=True)
def bfloat16_embedding_with_unused_rows(t):
    """The rate is high enough for every weight, and 248 of the embedding's 256 rows have no gradient."""
    t.dtype, t.lr = torch.bfloat16, 0.012


@case(quick=True)
def warm_up_from_zero(t):
    t.schedule = lambda step: min((step - 1) / 40, 1)


@case(variants=2)
def warm_up_in_one_jump(t):
    t.schedule = lambda step: 0.01 if step < t.at else 1


@case(variants=2)
def exponential_warm_up(t):
    t.schedule = lambda step: 1e-4 ** max(1 - step / 60, 0)


@case(variants=2)
def warm_restarts(t):
    t.steps, t.schedule = 150, lambda step: (1 + math.cos(math.pi * ((step - 1) % 50) / 49)) / 2


@case(quick=True)
def convergence(t):
    t.steps, t.examples, t.lr = 300, 32, t.lr * 1.5


@case(models=("mlp", "cnn"))
def long_run(t):
    t.steps, t.batch = 900, 16


@case(quick=True)
def zero_initialised_biases_and_head(t):
    for name, parameter in t.model.named_parameters():
        if name.endswith("bias") or name.startswith("head"):
            torch.nn.init.zeros_(parameter)


@case(quick=True)
def minibatch_noise(t):
    t.steps, t.batch, t.lr = 300, t.random.choice([2, 4]), t.lr / 5


@case(variants=2)
def short_last_batch(t):
    t.steps, t.examples = 250, 40 * 32 + 2


@case(variants=2)
def regression(t):
    t.steps, t.loss_of = 150, lambda scores, labels: (scores - torch.eye(10)[labels]).square().mean()


@case(variants=2)
def accumulation(t):
    t.steps, t.batch, t.accumulate, t.shows_optimizer = 120, 8, 4, t.random.random() < 0.5


@case(variants=2)
def every_fifth_step_with_clipping(t):
    t.steps, t.options["every"], t.weight_decay = 150, 5, 0.01
    t.on("gradients", lambda: torch.nn.utils.clip_grad_norm_(t.model.parameters(), 0.5))


@case(variants=1, quick=True)
def slow_first_batch(t):
    t.at = 1
    t.on("load", lambda: t.sleep(0.5), once=True)


@case(ranks=2, variants=2, quick=True)
def one_pause(t):
    t.on(t.random.choice(["load", "forward"]), lambda: t.sleep(0.5), once=True)


@case(ranks=2, variants=2)
def rotating_slowness(t):
    t.steps, t.culprit, turn = 40, t.rank, t.random.choice([1, 10])
    t.on("forward", lambda: t.step // turn % 2 == t.rank and t.sleep(DELAY))


@case(ranks=2, variants=2)
def ranks_that_differ_by_design(t):
    t.shares_gradients = False


@case(ranks=2, models=("mlp", "transformer"), variants=2)
def shards(t):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    t.shares_gradients = False
    fully_shard(t.model, mesh=init_device_mesh("cpu", (2,)))


@case(ranks=2, models=("cnn",), variants=1)
def node_that_starts_late_and_fills_a_cache(t):
    """Scored like `node_without_work`."""
    cache = []
    run_for(t, 10)
    t.on("forward", lambda: t.step <= 20 and (cache.append(torch.ones(2_000_000)), t.sleep(0.1)))
