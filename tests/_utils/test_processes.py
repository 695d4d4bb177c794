import signal
import subprocess
import sys

import pytest

from ntkcompanion._utils.files import PACKAGE_DIRECTORY

LONG_NATIVE_CALL = """
import hashlib, signal
from ntkcompanion._utils import processes
signal.signal(signal.SIGINT, signal.default_int_handler)
processes._GRACE_SECONDS = 0.1
with processes.force_exit_on_interrupt():
    print(flush=True)
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)
"""


def test_sigint_exits_process_during_long_native_call():
    process = subprocess.Popen(
        [sys.executable, "-c", LONG_NATIVE_CALL], cwd=PACKAGE_DIRECTORY.parent, stdout=subprocess.PIPE
    )
    try:
        process.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.3)
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 130
    finally:
        process.kill()
        process.stdout.close()
