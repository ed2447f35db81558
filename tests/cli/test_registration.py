import subprocess
import sys

COMMAND = """
from metricsunits.cli.commands import app

@app.command()
def greet(name: str):
    print("hello", name)
"""
PROGRAM = """
from metricsunits.cli import commands, main

commands.__path__.append(".")
main()
"""


def test_a_new_command_is_one_file(tmp_path):
    (tmp_path / "greet.py").write_text(COMMAND)
    command = [sys.executable, "-c", PROGRAM, "greet", "you"]
    assert subprocess.run(command, capture_output=True, text=True, cwd=tmp_path).stdout == "hello you\n"
