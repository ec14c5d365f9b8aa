"""Importing a module here registers its commands."""

from gpudbg.session.commands import files, look, running, setup

__all__ = ["ALIASES", "files", "look", "running", "setup"]

ALIASES = {"c": "continue", "r": "run", "q": "quit", "exit": "quit", "p": "print", "list": "source"}
"""What a debugger user's fingers will type."""
