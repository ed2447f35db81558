"""The manifest: what a run is called, and the settings, command and code that made it."""

import os
import platform
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from metricsunits._version import __version__
from metricsunits.errors import UsageError
from metricsunits.recording.config import MOST_TEXT, PlainConfig, as_mapping
from metricsunits.recording.masking import masked_arguments, names_a_secret

_LIBRARIES = ("numpy", "torch", "jax", "transformers", "lightning", "pytorch_lightning", "accelerate")
_GIT_PATIENCE_SECONDS = 2


class Manifest(NamedTuple):
    name: str | None = None
    config: Any = None
    tags: tuple[str, ...] = ()
    script: str | None = None  # The user's code, where that is not the program that was started.

    @classmethod
    def of(cls, caller: str, name: Any, config: Any, tags: Any) -> "Manifest":
        if name is not None and not (isinstance(name, str) and name):
            raise UsageError(f"{caller}: name must be text, not {name!r:.60}")
        if config is not None and as_mapping(config) is None:
            kind = type(config).__name__
            raise UsageError(f"{caller}: config must be a mapping, a dataclass or a Namespace, not a {kind}")
        listed = (
            [*tags]
            if isinstance(tags, Iterable) and not isinstance(tags, str)
            else [tags] * (tags is not None)
        )
        if not all(isinstance(tag, str) for tag in listed):
            raise UsageError(f"{caller}: tags must be text or a list of texts, not {tags!r:.60}")
        return cls(name and str.__str__(name), config, tuple(dict.fromkeys(map(str.__str__, listed))))

    def record(self, *, is_first_rank: bool = True) -> dict[str, Any]:
        """Only the first rank looks for changed files: a thousand at once would choke a shared disk."""
        config = PlainConfig({} if self.config is None else self.config)
        secrets = [
            *config.secrets,
            *(value for key, value in os.environ.items() if key != "PWD" and names_a_secret(key)),
        ]
        arguments = list(map(str, getattr(sys, "argv", ())))
        loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
        return {
            "name": self.name,
            "config": config.values,
            "tags": list(self.tags),
            "command": [each[:MOST_TEXT] for each in masked_arguments(arguments, secrets)],
            "git": _git_state(self.script or "".join(arguments[:1]), is_first_rank),
            "versions": {"python": platform.python_version(), "metricsunits": __version__}
            | {name: str(version) for name, version in loaded.items() if version},
        }


def _git_state(script: str, with_changes: bool) -> dict[str, Any] | None:
    """Of the script's repository, or else the working directory's. An installed tool's script is not the user's."""
    is_own = os.path.isfile(script) and not Path(script).absolute().is_relative_to(sys.prefix)
    for folder in [os.path.dirname(script) or "."] * is_own + ["."]:
        if commit := _git(folder, "rev-parse", "--verify", "HEAD"):
            changes = _git(folder, "status", "--porcelain", "--untracked-files=no") if with_changes else None
            return {"commit": commit, "dirty": None if changes is None else bool(changes)}
    return None


def _git(folder: str, *arguments: str) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", "-C", folder, *arguments]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_GIT_PATIENCE_SECONDS, check=True
        )
        return done.stdout.decode(errors="replace").strip()
    return None
