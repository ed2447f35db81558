"""The manifest: settings of any kind, the code's state, and no secrets."""

import argparse
import dataclasses
import json
import math
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import metricsunits as mu
from tests.loop.conftest import in_own_folder  # noqa: F401
from tests.loop.test_writers import record

SECRET = "s3cr3t-v4lue"


@dataclasses.dataclass
class Settings:
    lr: float = 0.1
    hub_token: str = SECRET
    more: object = None


def files_with_the_secret():
    return [path for path in Path("run").rglob("*.*") if SECRET.encode() in path.read_bytes()]


@pytest.mark.parametrize("kind", [dict, Settings, argparse.Namespace])
def test_a_config_of_any_kind_is_kept_as_it_was_at_the_start(kind):
    config = kind(lr=0.1, hub_token=SECRET, more=[kind(lr=0.2, hub_token=SECRET, more=(1, 2))])
    with mu.watch({}, out="run", name="große Probe", tags=("a", "b"), config=config):
        (config if kind is dict else vars(config))["lr"] = 9
    inner = {"lr": 0.2, "hub_token": "***", "more": [1, 2]}
    for info in (mu.load("run").info, mu.load("run/results.pickle").info):
        assert info["config"] == {"lr": 0.1, "hub_token": "***", "more": [inner]}
        assert (info["name"], info["tags"], info["command"]) == ("große Probe", ["a", "b"], sys.argv)
        assert info["versions"]["python"] == platform.python_version()


def test_odd_values_cost_no_other_setting():
    odd = {"path": Path("data"), "clip": math.inf, 3: {"x"}, "seed": 2**70, "file": "\udcff"}
    odd |= {"text": "x" * 10**6, "n": np.int64(4), "table": np.ones(10**6), "act": len, "last": True}
    odd["itself"] = odd
    config = record([1], config=odd).info["config"]
    assert (config["clip"], int(config["seed"]), config["n"], config["last"]) == (math.inf, 2**70, 4, True)
    assert "data" in config["path"] and config["text"].endswith("…") and len(json.dumps(config)) < 10**6
    assert mu.runs("run")["config.n"].to_pylist() == [4]


@pytest.mark.parametrize("options", [{"config": 3}, {"tags": [None]}, {"name": ["a"]}, {"writer": ""}])
def test_a_bad_argument_is_refused_before_anything_is_written(options):
    with pytest.raises(mu.UsageError, match=next(iter(options))):
        mu.watch({}, out="run", **options)
    assert not Path("run").exists()


def test_secrets_in_a_config_are_masked_and_look_alikes_are_not():
    secrets = ["api_key", "apiKey", "HF_TOKEN", "db.password", "aws_secret_access_key", "token"]
    kept = {"max_tokens": 8, "pad_token": "<pad>", "sort_key": "len", "tokenizer": "bpe", "eos_token_id": 2}
    within = {"db": f"postgres://me:{SECRET}@db/x", "extra": [f"api_key={SECRET}"]}
    within |= {"headers": {"Authorization": f"Bearer {SECRET}"}}
    config = record([1], config=dict.fromkeys(secrets, SECRET) | kept | within).info["config"]
    assert {key: config[key] for key in [*secrets, *kept]} == dict.fromkeys(secrets, "***") | kept
    assert files_with_the_secret() == []


@pytest.mark.parametrize(
    "words", ["--hub-token {}", "--api_key={}", "db.password={}", '--extra {{"api_key":"{}"}}']
)
def test_a_secret_on_the_command_line_is_masked(words, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train.py", *words.format(SECRET).split(), "--max-tokens", "8"])
    command = record([1]).info["command"]
    assert command[-2:] == ["--max-tokens", "8"] and "***" in command[-3] and files_with_the_secret() == []


def test_a_known_secret_is_masked_under_any_option_and_no_environment_is_stored(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "from-the-environment")
    monkeypatch.setenv("HARMLESS", SECRET)
    monkeypatch.setattr(sys, "argv", ["train.py", "-t", "from-the-environment", "from-the-config"])
    assert record([1], config={"password": "from-the-config"}).info["command"][1:] == ["-t", "***", "***"]
    assert files_with_the_secret() == []


def test_git_state_is_that_of_the_scripts_repository():
    def git(*words):
        command = ["git", "-C", "code", "-c", "user.name=A", "-c", "user.email=a@example.org", *words]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def state():
        subprocess.run([sys.executable, file], check=True)
        return mu.load("run").info["git"]

    (file := Path("code/train.py")).parent.mkdir()
    file.write_text("import metricsunits as mu\nmu.watch({}, out='run').close()\n")
    assert state() is None
    git("init"), git("add", "."), git("commit", "-m", "Start")
    Path("code/untracked.txt").touch()
    assert state() == {"commit": git("rev-parse", "HEAD"), "dirty": False}
    file.write_text(file.read_text() + "pass\n")
    assert state() == {"commit": git("rev-parse", "HEAD"), "dirty": True}


def test_a_resume_speaks_for_the_run_and_an_evaluator_does_not():
    first = record([1], config={"lr": 1}).info
    record([1], config={"lr": 2}, start_step=1)
    info = record([1], config={"beams": 4}, name="scoring", writer="eval").info
    assert (info["name"], info["config"], info["id"]) == ("run", {"lr": 2}, first["id"])
