"""The one place where an exception becomes a message and an exit code."""

from __future__ import annotations

import json
import os
import traceback

import click

from gpudbg.errors import GpudbgError, InputError, ToolError
from gpudbg.wording import masked

INTERRUPTED = 130


def report(error: BaseException, *, as_json: bool) -> int:
    if os.environ.get("GPUDBG_TRACEBACK"):
        traceback.print_exception(error)
    if isinstance(error, KeyboardInterrupt | click.Abort):
        click.echo("gpudbg: interrupted", err=True)
        return INTERRUPTED
    failure = _explained(error)
    if isinstance(error, click.ClickException):
        error.show()
    else:
        # A compiler's or a program's output may hold terminal escapes.
        click.echo(masked(f"error: {failure}"), err=True)
    if as_json:
        fields = {name: getattr(failure, name) for name in ("message", "place", "hint", "detail")}
        click.echo(json.dumps({"verdict": "error", "error": fields}))
    return failure.exit_code


def _explained(error: BaseException) -> GpudbgError:
    if isinstance(error, GpudbgError):
        return error
    if isinstance(error, click.ClickException):
        return InputError(error.format_message())
    if isinstance(error, MemoryError):
        return ToolError("out of memory", hint="Use smaller sizes (--set), or one block (--block).")
    if isinstance(error, OSError):
        return ToolError(str(error), hint="Check that the disk has room, and the file's permissions.")
    return ToolError(
        f"gpudbg failed: {type(error).__name__}: {error}",
        hint="This is a bug in gpudbg. Run it again with GPUDBG_TRACEBACK=1, and report what that prints.",
    )
