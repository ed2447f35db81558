"""`watch` beside wandb (offline), Trackio, TensorBoard and a tuned torch loop. Needs the extra `bench`.

    python -m benchmarks.peers [mlp] [transformer] [scalars] [trackio]

It takes about 3 minutes. Each rival trains its own copy of the model, and only the time inside its recording calls
counts. wandb and TensorBoard compute a histogram at every step. `watch` is measured both with its default of one in
100 steps and with one at every step. The tuned loop leaves out the gradients and stores nothing.

The probes of `watch` look into most of a run's first steps, and into ever fewer after them. So the cost of the first
steps is reported apart, and the rivals are compared on the steps that follow.
"""

import io
import itertools
import os
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import wandb
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.utils.tensorboard import SummaryWriter

import metricsunits as mu
from benchmarks.harness import race, report
from metricsunits.integrations.torch.probes import backward

OFFLINE = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB__DISABLE_STATS": "true",
    "WANDB__DISABLE_META": "true",
    "WANDB_SILENT": "true",
    "WANDB_CONSOLE": "off",
    "HF_HUB_OFFLINE": "1",  # Trackio would ask the Hub for the name of the user.
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
FIRST_STEPS = 30
NAMES, STEPS = 100, 10_000
TENSORBOARD_STEPS = 1_000  # A million would take its writer and its reader minutes. Both are linear.


def mlp() -> tuple[nn.Module, torch.Tensor, torch.Tensor]:
    widths = [784, 256, 256, 128]
    hidden = [each for pair in itertools.pairwise(widths) for each in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*hidden, nn.Linear(128, 10)), torch.randn(64, 784), torch.randint(10, (64,))


def transformer() -> tuple[nn.Module, torch.Tensor, torch.Tensor]:
    words, width = 3840, 384
    layers = [nn.TransformerEncoderLayer(width, 6, 4 * width, 0.0, batch_first=True) for _ in range(4)]
    model = nn.Sequential(nn.Embedding(words, width), *layers, nn.Linear(width, words), nn.Flatten(0, 1))
    return model, torch.randint(words, (8, 128)), torch.randint(words, (8 * 128,))


class Training:
    """A model, and a stopwatch for whatever records it."""

    def __init__(self, build: Callable[[], tuple[nn.Module, torch.Tensor, torch.Tensor]]) -> None:
        torch.manual_seed(0)
        self.model, self.inputs, self.labels = build()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-5)
        self.recording: list[float] = []  # Seconds, for each step.
        self.whole: list[float] = []
        self.record: Callable[[torch.Tensor], object] = lambda loss: None
        self.listeners: list[backward.Listener] = []

    def start(self, *_: object) -> None:
        self._since = time.perf_counter()

    def stop(self, *_: object) -> None:
        self.recording[-1] += time.perf_counter() - self._since

    def step(self) -> None:
        self.recording.append(0.0)
        began = time.perf_counter()
        self.optimizer.zero_grad()
        loss = nn.functional.cross_entropy(self.model(self.inputs), self.labels)
        for listener in self.listeners:
            backward.listen(listener)
        self.start()  # The last listener stops it.
        loss.backward()
        for listener in self.listeners:
            backward.stop_listening(listener)
        self.optimizer.step()
        self.start()
        self.record(loss)
        self.stop()
        self.whole.append(time.perf_counter() - began)


@contextmanager
def ours(training: Training, folder: Path, histograms: int = 100, idle_optimizers: int = 0) -> Iterator[None]:
    """A second optimizer, even an idle one, keeps `watch` from its short way through a step."""
    idle = [torch.optim.SGD([nn.Parameter(torch.ones(1))]) for _ in range(idle_optimizers)]
    register = training.optimizer.register_step_pre_hook
    register(training.start)  # Hooks run in the order of their coming, so these two enclose ours.
    # The run would hear of every rival's backward pass, so its listener is added only for this training's own.
    with mock.patch.object(backward, "listen", training.listeners.append):
        run = mu.watch(training.model, [training.optimizer, *idle], out=folder, histograms=histograms)
    with run:
        register(training.stop)
        training.listeners.append(training.stop)
        training.record = lambda loss: run.step(loss=loss)
        yield
    tensors = len(list(training.model.parameters()))
    assert mu.load(folder).table("arrays").num_rows == 2 * tensors * len(training.whole)


@contextmanager
def wandb_watch(training: Training, folder: Path) -> Iterator[None]:
    folder.mkdir()
    with wandb.init(dir=folder) as run:
        run.watch(training.model, log="all", log_freq=1)
        measure = run._torch.log_tensor_stats  # What its hooks call for each tensor.

        def timed(*arguments: object) -> None:
            training.start()
            measure(*arguments)
            training.stop()

        run._torch.log_tensor_stats = timed
        training.record = lambda loss: run.log({"loss": loss.item()})
        yield


@contextmanager
def tensorboard(training: Training, folder: Path, histograms: bool) -> Iterator[None]:
    parameters = list(training.model.named_parameters())
    with SummaryWriter(str(folder)) as writer:

        def record(loss: torch.Tensor) -> None:
            step = len(training.whole)
            writer.add_scalar("loss", loss.item(), step)
            for name, parameter in parameters:
                for tag, tensor in ((name, parameter.detach()), (f"{name}.grad", parameter.grad)):
                    if histograms:
                        writer.add_histogram(tag, tensor, step)
                    else:
                        writer.add_scalar(tag, tensor.norm().item(), step)

        training.record = record
        yield


@contextmanager
def tuned_loop(training: Training, folder: Path) -> Iterator[None]:
    weights = [parameter.detach() for parameter in training.model.parameters()]
    copies = [weight.clone() for weight in weights]

    def record(loss: torch.Tensor) -> list[float]:
        torch._foreach_sub_(copies, weights)
        deltas = torch._foreach_norm(copies, 1)
        torch._foreach_copy_(copies, weights)
        norms = *torch._foreach_norm(weights, 1), *torch._foreach_norm(weights, 2)
        return torch.stack([*deltas, *norms, *(end for each in weights for end in each.aminmax())]).tolist()

    training.record = record
    yield


RIVALS = {
    "watch": ours,
    "watch, histograms=1": partial(ours, histograms=1),
    "watch, the long way": partial(ours, idle_optimizers=1),
    "wandb.watch": wandb_watch,
    "TensorBoard histograms": partial(tensorboard, histograms=True),
    "TensorBoard L2 norms": partial(tensorboard, histograms=False),
    "tuned loop": tuned_loop,
}


def background_seconds() -> float:
    """CPU time of our journal and sampling threads. The kernel's helpers work within the recording calls."""
    if not hasattr(time, "pthread_getcpuclockid"):  # macOS
        return float("nan")
    threads = [each for each in threading.enumerate() if each.name.startswith("metricsunits-")]
    clocks = [time.pthread_getcpuclockid(each.ident) for each in threads if "kernel" not in each.name]
    return sum(map(time.clock_gettime, clocks))


def compare(name: str, build: Callable, rounds: int, burst: int, folder: Path) -> None:
    trainings = {rival: Training(build) for rival in RIVALS}
    with ExitStack() as stack:
        for rival, training in trainings.items():
            stack.enter_context(RIVALS[rival](training, folder / f"{name} {rival}"))
            for _ in range(FIRST_STEPS if rival.startswith("watch") else 2):
                training.step()
        # The first step loads the kernels, which `benchmarks.startup` measures.
        early = statistics.mean(trainings["watch"].recording[1:])
        for _ in range(rounds):
            for training in trainings.values():
                for _ in range(burst):
                    training.step()
                time.sleep(0.05)  # So that one rival's background work is not charged to the next.
        timed = slice(-rounds * burst, None)
        cost = {rival: statistics.median(each.recording[timed]) for rival, each in trainings.items()}
        watched = trainings["watch"]
        whole = statistics.median(watched.whole[timed])
        time.sleep(1)
        cpu, began, steps = background_seconds(), time.perf_counter(), len(watched.whole)
        while time.perf_counter() < began + 4:
            watched.step()
        cpu, seconds = background_seconds() - cpu, time.perf_counter() - began
    parameters = list(watched.model.parameters())
    millions = sum(each.numel() for each in parameters) / 1e6
    print(f"\n{name}: {millions:.1f}M parameters in {len(parameters)} tensors, {whole * 1e3:.3g} ms a step")
    for rival in RIVALS:
        report(f"{name}: inside the recording calls, {rival}", cost[rival] * 1e3, " ms")
    times = {rival: each / cost["watch"] for rival, each in cost.items()}
    alike = {rival: each / cost["watch, histograms=1"] for rival, each in cost.items()}
    report(f"{name}: watch against wandb.watch", times["wandb.watch"], at_least=60, goal=100)
    report(f"{name}: the same with histograms=1", alike["wandb.watch"], at_least=30, goal=60)
    report(f"{name}: histograms=1 against TensorBoard histograms", alike["TensorBoard histograms"])
    report(f"{name}: watch against TensorBoard L2 norms", times["TensorBoard L2 norms"])
    targets = {"at_least": 2, "goal": 4} if name == "MLP" else {"at_least": 1, "goal": 3}
    report(f"{name}: watch against the tuned loop", times["tuned loop"], **targets)
    report(f"{name}: the long way against the tuned loop", cost["tuned loop"] / cost["watch, the long way"])
    targets = {"at_most": 2.5, "goal": 1} if name == "transformer" else {}
    report(f"{name}: watch's share of the step", 100 * cost["watch"] / whole, "%", **targets)
    report(f"{name}: the same in steps 2 to {FIRST_STEPS}, as a mean", 100 * early / whole, "%")
    each_step = f"{cpu / (len(watched.whole) - steps) * 1e3:.2g} ms a step"
    report(f"{name}: our background threads, of one core", 100 * cpu / seconds, "%", detail=each_step)


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file() and not path.is_symlink())


def seconds_of(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def scalars(folder: Path) -> None:
    """The values are float64 noise, which no one can compress."""
    names = [f"metric_{number}" for number in range(NAMES)]
    values = np.random.default_rng(0).random((STEPS, NAMES)).tolist()
    steps = [dict(zip(names, each, strict=True)) for each in values]
    count, few = NAMES * STEPS, NAMES * TENSORBOARD_STEPS
    homes = {rival: folder / f"scalars {rival}" for rival in ("watch", "wandb", "TensorBoard")}
    homes["wandb"].mkdir()

    run = mu.watch({}, out=homes["watch"])
    rate = {"watch": count / (logging := seconds_of(lambda: [run.step(**each) for each in steps]))}
    to_disk = count / (logging + seconds_of(run.close))
    with wandb.init(dir=homes["wandb"]) as theirs:
        rate["wandb"] = count / seconds_of(lambda: [theirs.log(each) for each in steps])
    with SummaryWriter(str(homes["TensorBoard"])) as writer:
        added = (
            (*item, step) for step, each in enumerate(steps[:TENSORBOARD_STEPS]) for item in each.items()
        )
        rate["TensorBoard"] = few / seconds_of(lambda: [writer.add_scalar(*each) for each in added])

    def read_ours() -> None:
        assert mu.load(homes["watch"]).table("scalars").num_rows == count

    def read_theirs() -> None:
        events = EventAccumulator(str(homes["TensorBoard"]), {"scalars": 0}).Reload()
        assert sum(len(events.Scalars(name)) for name in names) == few

    reading = race({"watch": read_ours}, rounds=7)["watch"], seconds_of(read_theirs) * count / few
    print(f"\nscalars: {NAMES} names a step, {count:,} in all ({few:,} for TensorBoard)")
    for rival, each in rate.items():
        report(f"scalars: millions taken in a second, {rival}", each / 1e6, "")
    report("scalars: millions a second with close() and its pickle, watch", to_disk / 1e6, "")
    report("scalars: taken in, against wandb", rate["watch"] / rate["wandb"], at_least=10, goal=30)
    detail = f"{reading[0] * 1e3:.0f} ms against {reading[1]:.0f} s, scaled up from {few:,}"
    ratio = reading[1] / reading[0]
    report("scalars: reading a million, against TensorBoard", ratio, at_least=100, goal=300, detail=detail)
    for what, path in (("the journal", homes["watch"] / "journal"), ("the whole folder", homes["watch"])):
        report(f"scalars: bytes each, {what}", bytes_in(path) / count, "", at_most=24, goal=10)
    report("scalars: bytes each, wandb", bytes_in(homes["wandb"]) / count, "")
    report("scalars: bytes each, TensorBoard", bytes_in(homes["TensorBoard"]) / few, "")


def against_trackio(folder: Path) -> None:
    """From the start of a run until it is closed, so with all rows on disk. Both have their default settings."""
    import trackio  # It reads TRACKIO_DIR when it is imported.

    names, runs = [f"metric_{number}" for number in range(20)], itertools.count()
    steps = [
        dict(zip(names, each, strict=True)) for each in np.random.default_rng(0).random((5000, 20)).tolist()
    ]

    def watch() -> None:
        with mu.watch({}, out=folder / f"closed {next(runs)}") as run:
            for each in steps:
                run.step(**each)

    def theirs() -> None:
        with redirect_stdout(io.StringIO()):
            run = trackio.init(f"closed-{next(runs)}", embed=False)
            for each in steps:
                run.log(each)
            trackio.finish()

    seconds = race({"watch": watch, "Trackio": theirs}, rounds=7, warm_up=1)
    assert mu.load(folder / "closed 0").table("scalars").num_rows == len(names) * len(steps)
    detail = f"{seconds['watch'] * 1e3:.0f} ms against {seconds['Trackio'] * 1e3:.0f} ms"
    what = f"20 scalars for 5,000 steps until closed, against Trackio {trackio.__version__}"
    report(what, seconds["Trackio"] / seconds["watch"], at_least=4, goal=10, detail=detail)


def main() -> None:
    parts = {
        "mlp": partial(compare, "MLP", mlp, 8, 25),
        "transformer": partial(compare, "transformer", transformer, 11, 1),
        "scalars": scalars,
        "trackio": against_trackio,
    }
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"there is no part {unknown.pop()!r}; there are {', '.join(parts)}")
    print(f"torch {torch.__version__} on {torch.get_num_threads()} threads, wandb {wandb.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        homes = dict.fromkeys(
            ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR", "TRACKIO_DIR", "HF_HOME"), folder
        )
        for name in [each for each in os.environ if each.startswith("TRACKIO_")]:
            del os.environ[name]  # They may name a server.
        os.environ.update(OFFLINE | homes)
        try:
            for part in sys.argv[1:] or parts:
                parts[part](Path(folder))
        finally:
            wandb.teardown()


if __name__ == "__main__":
    main()
