"""Prompt process termination. All files are written atomically, so a process can safely exit at any time."""

import contextlib
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator

import psutil

INTERRUPTED_EXIT_CODE = 130  # the exit code after Ctrl-C
_GRACE_SECONDS = 4


def exit_with_parent(parent_pid: int) -> None:
    """Exit this process as soon as the process `parent_pid` exits, even if SIGKILL terminated it."""

    def watch_parent() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent_pid)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.25)
        os._exit(1)

    threading.Thread(target=watch_parent, daemon=True).start()


def initialize_worker(parent_pid: int) -> None:
    """Ignore SIGINT, which the process `parent_pid` handles, and exit when that process exits."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    exit_with_parent(parent_pid)


@contextlib.contextmanager
def force_exit_on_interrupt() -> Iterator[None]:
    """Exit the process if this block is still running `_GRACE_SECONDS` after SIGINT.

    Python raises `KeyboardInterrupt` only between native calls, and one eigendecomposition can take minutes.
    But it writes the signal number to the wakeup file descriptor immediately, where a thread can read it.
    """
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    block_exited = threading.Event()

    def watch_signals() -> None:
        with receiver:
            while received := receiver.recv(1):
                if received[0] == signal.SIGINT and not block_exited.wait(_GRACE_SECONDS):
                    os._exit(INTERRUPTED_EXIT_CODE)

    previous_fd = signal.set_wakeup_fd(sender.fileno())
    threading.Thread(target=watch_signals, daemon=True).start()
    try:
        yield
    finally:
        block_exited.set()
        signal.set_wakeup_fd(previous_fd)
        sender.close()
