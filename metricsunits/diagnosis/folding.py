"""Findings with one cause become one. Those that give way are kept in its `folded`."""

import dataclasses
from collections.abc import Callable

from metricsunits.diagnosis.findings import Finding

_NEAR = 20  # Steps, or jobs, within which a leap is the start of the trouble that follows.


def _lag(cause: Finding, effect: Finding) -> int:
    """How long after the cause the effect began."""
    if cause.job is not None and effect.job is not None:
        return effect.job - cause.job
    return (effect.step or 0) - (cause.step or 0)


def _after(cause: Finding, effect: Finding) -> bool:
    return _lag(cause, effect) >= 0


def _after_or_just_before(cause: Finding, effect: Finding) -> bool:
    return _lag(cause, effect) >= -_NEAR


def _at_once(cause: Finding, effect: Finding) -> bool:
    return 0 <= _lag(cause, effect) <= 1


def _always(cause: Finding, effect: Finding) -> bool:
    return True


def _passing(cause: Finding, effect: Finding) -> bool:
    """One blow, from which the run reeled for some steps."""
    return effect.figures["came_back"] and abs(_lag(cause, effect)) <= 3


def _same_units(cause: Finding, effect: Finding) -> bool:
    # A mapping's `x.grad` is of the unit `x`, and its `x` of the unit `model`.
    names = {effect.unit, effect.attr} if effect.unit == "model" else {effect.unit}
    return not names.isdisjoint(cause.figures["units"]) and effect.figures.get("cause") != "not optimized"


def _same_arrays(cause: Finding, effect: Finding) -> bool:
    # Where even float32 loses its updates the rate is tiny, and other arrays lose every one.
    tiny = cause.figures["dtype"] in ("float32", "float64") and effect.figures["cause"] == "ignored"
    return tiny or set(effect.figures["arrays"]) <= set(cause.figures["arrays"])


def _left_behind(cause: Finding, effect: Finding) -> bool:
    """Copies that parted because some rank does not move its own."""
    return set(effect.figures["arrays"]) == set(cause.figures["tensors"])


def _stopped_by(cause: Finding, effect: Finding) -> bool:
    return _lag(cause, effect) > 0 and effect.figures.get("cause") != "not optimized"


def _same_loader(cause: Finding, effect: Finding) -> bool:
    return cause.figures["cause"] == "loading" and effect.figures["slaves"] == [cause.slave]


# The cause's rule, the effect's rule, and when the one explains the other. Effects are folded from the top down.
_EXPLAINS: tuple[tuple[str, str, Callable[[Finding, Finding], bool]], ...] = (
    ("lost-updates", "frozen", _same_arrays),
    ("vanishing", "frozen", _same_units),
    ("vanishing", "lost-updates", _same_units),
    ("spike", "exploding", _passing),
    ("exploding", "spike", _after_or_just_before),
    ("exploding", "vanishing", _after_or_just_before),
    ("exploding", "frozen", _stopped_by),
    ("replica-drift", "spike", _at_once),
    ("replica-drift", "frozen", _left_behind),
    ("spike", "vanishing", _after),
    ("non-finite", "exploding", _always),
    ("non-finite", "spike", _after_or_just_before),
    ("non-finite", "vanishing", _after),
    (
        "non-finite",
        "frozen",
        lambda cause, effect: _after(cause, effect) and effect.figures["cause"] != "not optimized",
    ),
    ("non-finite", "replica-drift", _after),
    ("straggler", "loader-starved", _same_loader),
)


def fold(findings: list[Finding]) -> list[Finding]:
    standing = list(findings)
    for cause_rule, effect_rule, explains in _EXPLAINS:
        # A passing NaN, or a mere note, accounts for nothing else.
        needed = ("critical",) if cause_rule == "non-finite" else ("critical", "warning")
        for effect in [each for each in standing if each.rule == effect_rule]:
            causes = (each for each in standing if each.rule == cause_rule and each.severity in needed)
            if cause := next((each for each in causes if explains(each, effect)), None):
                standing.remove(effect)
                standing[standing.index(cause)] = _joined(cause, effect)
    return standing


def _joined(cause: Finding, effect: Finding) -> Finding:
    folded = [*cause.folded, dataclasses.replace(effect, folded=[]), *effect.folded]
    if effect.rule in ("exploding", "spike") and effect.severity != "info" and _lag(cause, effect) < 0:
        # A NaN is what the user saw, but what led up to it is what to fix.
        earlier = "the" + effect.message[3:] if effect.message.startswith("The ") else effect.message
        message = f"{cause.message}; before that, {earlier}"
        return dataclasses.replace(cause, message=message, advice=effect.advice, folded=folded)
    if (cause.rule, effect.rule) == ("replica-drift", "frozen") and effect.figures["cause"] != "unknown":
        message = f"{cause.message}; {effect.message}"
        return dataclasses.replace(cause, message=message, advice=effect.advice, folded=folded)
    return dataclasses.replace(cause, folded=folded)
