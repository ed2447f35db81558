"""Names, and which of them `include` and `exclude` choose."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from metricsunits.recording.naming import split


def spellings(paths: Iterable[str]) -> list[str]:
    """Each path, and for one with no dot also the name that the tables give it."""
    return [each for path in paths for each in dict.fromkeys([path, ".".join(split(path))])]


@dataclass(frozen=True)
class Selection:
    include: tuple[str, ...] | None
    exclude: tuple[str, ...]

    def takes(self, names: list[str]) -> bool:
        """Whether to record the one thing that goes by all of `names`."""
        included = self.include is None or any(_matches(pattern, names) for pattern in self.include)
        return included and not any(_matches(pattern, names) for pattern in self.exclude)

    def idle(self, names: list[str]) -> list[str]:
        """The patterns that match none of `names`, each with its argument's name."""
        given = {"include": self.include or (), "exclude": self.exclude}
        return [
            f"{argument} pattern {pattern!r}"
            for argument, patterns in given.items()
            for pattern in patterns
            if not _matches(pattern, names)
        ]


def _matches(pattern: str, names: list[str]) -> bool:
    return any(fnmatchcase(name, pattern) for name in names)
