"""This process's id, without the system call that `os.getpid` makes each time."""

import os

pid = os.getpid()


def _renew() -> None:
    global pid
    pid = os.getpid()


os.register_at_fork(after_in_child=_renew)
