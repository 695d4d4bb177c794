"""The IPython extension that the command loads into each kernel that it launches."""

import os
from typing import Any

from .._utils.processes import exit_with_parent
from ..exceptions import is_refusal

PARENT_PID_VARIABLE = "NTKCOMPANION_OWNER"  # the environment variable with the command's process ID


def load_ipython_extension(shell: Any) -> None:
    """Make the kernel exit with the command, and make `shell` publish each `Refusal` as output metadata.

    An error output has only the exception's class name, from which the command cannot identify a subclass.
    """
    exit_with_parent(int(os.environ[PARENT_PID_VARIABLE]))
    # jupyter_client interrupts a kernel before it shuts it down, and a busy machine logs that as an error.
    shell.kernel.log.addFilter(lambda record: "KeyboardInterrupt caught" not in record.getMessage())

    def publish_refusal(result: Any) -> None:
        if result and is_refusal(result.error_in_exec):
            message = str(result.error_in_exec)
            shell.display_pub.publish({"text/plain": message}, metadata={"refusal": message})

    shell.events.register("post_run_cell", publish_refusal)
