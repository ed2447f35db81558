"""Which of a step's NaNs and infs deserve an alert. What they mean is for the rule `non-finite` to say."""

from functools import lru_cache

from metricsunits.query.meanings import guessed_role, names_a_loss
from metricsunits.recording.recording import Recording
from metricsunits.recording.tripwire import Sighting, Tripwire
from metricsunits.store.schemas import Role

# The most skipped updates in a row that count as normal for a loss scaler: in general, and with a NaN loss.
SKIPPED_STEPS, SKIPPED_LOSSES = 50, 10

_names_a_loss = lru_cache(maxsize=1024)(names_a_loss)  # A placeholder may be logged at every step.


class NonFiniteValues:
    """Each series is reported once."""

    def __init__(self, recording: Recording) -> None:
        self._recording, self._role_of = recording, recording.role_of
        self.tripwire = Tripwire(self._matters)
        self._waiting: dict[str, Sighting] = {}
        self._last_tried = 0  # The last step in which an optimizer stepped or was skipped.
        self._excused = range(0)
        self._skipped_steps = self._skipped_losses = 0

    @property
    def first_in_doubt(self) -> int | None:
        """The first step with a value that a loss scaler may yet skip, as while gradients accumulate."""
        return min((each.step for each in self._waiting.values()), default=None)

    def after_step(self, step: int) -> list[Sighting]:
        """To be called after each step that has sightings, or a loss scaler."""
        tripwire = self.tripwire
        sightings, tripwire.sightings = tripwire.sightings, []
        for each in sightings:
            if step < each.step < self._recording.step:  # The rest of its step is still on a device.
                tripwire.sightings.append(each)
            else:
                self._waiting.setdefault(each.name, each)
        update = tripwire.scaled_update
        is_scaled = update is not None and update.step == step
        if update and is_scaled and (update.stepped or update.skipped):
            self._count(step, update.skipped)
        is_open = is_scaled and self._last_tried < step
        waiting, self._waiting = self._waiting.values(), {}
        found = []
        for each in waiting:
            if each.is_state or each.step not in self._excused:
                if is_open and not each.is_state and each.step > self._last_tried:
                    self._waiting[each.name] = each
                else:
                    found.append(each)
        tripwire.muted.update(each.name for each in found)
        return found

    def _matters(self, sighting: Sighting) -> bool:
        """Only what may be a mask or a placeholder can begin with such a value by design."""
        is_parameter = sighting.array is not None and self._role_of(sighting.array) is Role.WEIGHT
        return not sighting.is_from_the_start or is_parameter or is_loss(sighting) or is_gradient(sighting)

    def _count(self, step: int, skipped: bool) -> None:
        if skipped:
            self._skipped_steps += 1
            self._skipped_losses += any(each.is_nan and is_loss(each) for each in self._waiting.values())
            is_excused = self._skipped_steps < SKIPPED_STEPS and self._skipped_losses < SKIPPED_LOSSES
            first = self._excused.start if self._skipped_steps > 1 else self._last_tried + 1
            self._excused = range(first, step + 1) if is_excused else range(0)
        else:
            self._skipped_steps = self._skipped_losses = 0
        self._last_tried = step


def is_loss(sighting: Sighting) -> bool:
    return sighting.array is None and _names_a_loss(sighting.name)


def is_gradient(sighting: Sighting) -> bool:
    return sighting.array is not None and guessed_role(sighting.array[1]) is Role.GRADIENT
