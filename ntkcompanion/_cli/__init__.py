"""The command-line interface: notebook discovery and execution, and the pages generated from outputs."""
