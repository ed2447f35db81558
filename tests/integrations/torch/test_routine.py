"""The short ways through a step leave the very record that the long way does, whatever interrupts them."""

import contextlib
import copy
import math
import random

import numpy as np
import pytest

import metricsunits as mu
from metricsunits.kernels.native.meter import NativeMeter
from metricsunits.recording.scalars import ScalarRecorder

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from metricsunits.integrations.torch.adapter import TorchAdapter  # noqa: E402
from metricsunits.integrations.torch.probes.modes import Modes  # noqa: E402
from metricsunits.integrations.torch.routine import Routine  # noqa: E402


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 6), nn.Dropout(0.1), nn.Tanh(), nn.Linear(6, 2))
        self.spare = nn.Linear(2, 2)
        self.register_buffer("seen", torch.zeros(2))
        self.uses_spare = False

    def forward(self, x):
        self.seen = self.seen + 1
        y = self.body(x.to(self.spare.weight.dtype))
        return self.spare(y) if self.uses_spare else y


class Training:
    """Each method but `step` is something that may happen before a step, or changes how that one goes."""

    def __init__(self, folder, **options):
        torch.manual_seed(0)
        self.model, self.scaler, self.schedules = Net(), None, False
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-3)
        self.run = mu.watch(self.model, self.optimizer, out=folder, **options)

    def step(self, event):
        self.optimizer.zero_grad()
        loss = self.model(torch.randn(5, 4)).square().mean()
        if event == "infinite loss":
            loss = loss + math.inf
        (self.scaler.scale(loss) if self.scaler else loss).backward()
        if event in BEFORE_UPDATE:
            BEFORE_UPDATE[event](self)
        if self.scaler:
            self.scaler.step(self.optimizer)
            self.scaler.update()
        elif event != "no update":
            self.optimizer.step(*[lambda: loss] * (event == "closure"))
        if self.schedules:
            self.optimizer.param_groups[0]["lr"] *= 0.99
        if event in AFTER_UPDATE:
            AFTER_UPDATE[event](self)
        self.run.step(**SCALARS.get(event, lambda loss: {"loss": loss, "count": 3})(loss))

    def add_group(self):
        self.model.body.append(layer := nn.Linear(2, 2).to(self.model.spare.weight.dtype))
        self.optimizer.add_param_group({"params": list(layer.parameters()), "lr": 0.01})

    def add_outsider(self):
        self.optimizer.add_param_group({"params": [nn.Parameter(torch.ones(2))]})

    def new_optimizer(self):
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01)

    def change_dtype(self):
        self.model.to(torch.float64 if self.model.spare.weight.dtype is torch.float32 else torch.float32)
        self.optimizer.state.clear()

    def change_layout(self):
        weight = self.model.body[0].weight
        weight.data = weight.data.T.contiguous().T if weight.is_contiguous() else weight.data.contiguous()

    def validate(self):
        with self.run.phase("validation"):
            self.model.eval()(torch.ones(1, 4))
            self.run.log(accuracy=0.5)
        self.model.train()


def flip(owner, name):
    setattr(owner, name, not getattr(owner, name))


BEFORE_UPDATE = {
    "early gradients": lambda t: t.run.gradients(),
    "two updates": lambda t: t.scaler or t.optimizer.step(),
    "a gradient goes": lambda t: setattr(t.model.body[3].bias, "grad", None),
    "a bad gradient": lambda t: t.model.body[3].bias.grad.fill_(math.inf if t.scaler else 1e30),
    "another's update": lambda t: torch.optim.SGD([nn.Parameter(torch.ones(1))]).step(),
    "a rate changes": lambda t: t.optimizer.param_groups[-1].update(lr=t.optimizer.param_groups[0]["lr"] * 2),
    "early outsider": Training.add_outsider,
}
AFTER_UPDATE = {
    "late gradients": lambda t: t.run.gradients(),
    "new group": Training.add_group,
    "late outsider": Training.add_outsider,
    "new optimizer": Training.new_optimizer,
    "new dtype": Training.change_dtype,
    "new layout": Training.change_layout,
    "validation": Training.validate,
    "scheduler": lambda t: flip(t, "schedules"),
    "spare layer": lambda t: flip(t.model, "uses_spare"),
    "freezing": lambda t: flip(t.model.body[0].bias, "requires_grad"),
    "mode": lambda t: t.model.train(not t.model.training),
    "new shape": lambda t: setattr(t.model, "seen", torch.zeros(len(t.model.seen) + 1)),
    "bad buffer": lambda t: t.model.seen.fill_(0 if t.model.seen.isnan().any() else math.nan),
    "new buffer": lambda t: t.model.register_buffer("more", torch.ones(2)),
    "loaded state": lambda t: t.optimizer.load_state_dict(copy.deepcopy(t.optimizer.state_dict())),
    "rate as tensor": lambda t: t.optimizer.param_groups[0].update(lr=torch.tensor(0.002)),
    "rate as array": lambda t: t.optimizer.param_groups[0].update(lr=np.array(0.002)) or flip(t, "schedules"),
    "loss scaler": lambda t: setattr(t, "scaler", torch.amp.GradScaler("cpu", init_scale=8.0)),
}
SCALARS = {
    "no scalars": lambda loss: {},
    "other names": lambda loss: {"count": 3, "loss": loss},
    "other kinds": lambda loss: {"loss": loss.item(), "count": torch.tensor(True)},
    "no number": lambda loss: {"loss": loss.expand(2), "count": "three"},
    "huge number": lambda loss: {"loss": loss, "count": 10**400},
    "absent number": lambda loss: {"loss": None, "count": math.nan},
}
EVENTS = [*BEFORE_UPDATE, *AFTER_UPDATE, *SCALARS, "infinite loss", "no update", "closure"]


def record_of(folder, events, **options):
    training = Training(folder, **options)
    with training.run:
        for event in events:
            training.step(event)
    results = mu.load(folder)
    tables = {name: results.table(name) for name in results.table_names if name not in ("system", "spans")}
    rows = {name: each.drop_columns({"time_ns"} & set(each.column_names)) for name, each in tables.items()}
    rows["spans"] = results.table("spans").select(["step", "name"])
    return {name: sorted(map(str, each.to_pylist())) for name, each in rows.items()}


@pytest.fixture
def compare(tmp_path, monkeypatch, caplog):
    """Gives the steps that took the short way."""

    def run(events, **options):
        short, close = [], Routine.close
        monkeypatch.setattr(Routine, "close", lambda self, step: close(self, step) and not short.append(step))
        found, warnings = record_of(tmp_path / "short", events, **options), caplog.messages
        caplog.clear()
        monkeypatch.setattr(TorchAdapter, "routine", lambda *_: None)
        monkeypatch.setattr(ScalarRecorder, "add_expected", lambda *_: False)
        monkeypatch.setattr(Modes, "are_all_training", lambda _: False)
        expected = record_of(tmp_path / "long", events, **options)
        for name in found.keys() | expected.keys():
            assert found[name] == expected[name], name
        assert len(warnings) == len(caplog.messages)
        return short

    return run


@pytest.mark.parametrize("event", EVENTS)
def test_what_interrupts_a_routine_is_recorded_as_on_the_long_way(compare, event):
    short = compare([None] * 42 + [event] + [None] * 3 + [event] + [None] * 16)
    assert 42 in short


@pytest.mark.parametrize("seed", range(8))
def test_any_series_of_events_is_recorded_as_on_the_long_way(compare, seed):
    chance = random.Random(seed)
    lasting = {"loss scaler", "rate as tensor", "rate as array"}  # After these no step is short.
    events = [
        chance.choice(sorted(set(EVENTS) - lasting)) if chance.random() < 0.2 else None for _ in range(200)
    ]
    options = {"histograms": chance.choice([1, 7, 100]), "activations": seed == 0}
    assert len(compare([None] * 30 + events, **options)) > 10


@pytest.mark.parametrize(
    "options", [{"include": ["body.0.*"]}, {"include": ["*.grad", "seen"]}, {"start_step": 95}], ids=str
)
def test_options_are_kept_to(compare, options):
    assert compare([None] * 42 + ["new dtype"] + [None] * 30 + ["freezing"] + [None] * 8, **options)


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
def test_a_failed_pass_is_on_record_and_no_change_spans_two_steps(tmp_path, monkeypatch, error):
    def fail_once(meter, *arguments):
        if meter.keeps_copies:
            monkeypatch.undo()
            raise error
        return real(meter, *arguments)

    training, real = Training(tmp_path), NativeMeter.measure_known
    with training.run:
        for step in range(1, 47):
            if step == 43:
                monkeypatch.setattr(NativeMeter, "measure_known", fail_once)
            with contextlib.suppress(KeyboardInterrupt):
                training.step(None)
    results = mu.load(tmp_path)
    seen = results.table("arrays", attr="seen").to_pydict()
    assert set(range(1, 47)) - set(seen["step"]) == ({43} if error is MemoryError else {43, 44})
    assert set(seen["delta"]) == {2}
    if error is MemoryError:
        assert results.table("gaps").select(["what", "reason"]).to_pylist() == [
            {"what": "weights", "reason": "failed"}
        ]


def test_a_group_that_cannot_be_counted_costs_the_training_nothing(tmp_path):
    training = Training(tmp_path)
    with training.run:
        for _ in range(42):
            training.step(None)
        training.optimizer.step()
        training.optimizer.param_groups[0]["params"] = training.model.parameters()
        training.run.step()
    assert mu.load(tmp_path).table("gaps")["step"].to_pylist() == [43]


def test_a_nan_within_a_routine_is_told_at_once(tmp_path, caplog):
    training = Training(tmp_path)
    with training.run:
        for _ in range(42):
            training.step(None)
        assert not caplog.messages
        training.step("bad buffer")
        (message,) = caplog.messages
    assert "seen" in message
    assert "43" in message


def test_nearly_all_steps_of_a_plain_training_with_a_scheduler_are_short(compare):
    short = compare(["scheduler"] + [None] * 299)
    assert len([step for step in short if step > 100]) >= 185
