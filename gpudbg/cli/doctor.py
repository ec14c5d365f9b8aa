"""`gpudbg doctor`."""

from __future__ import annotations

import json
from dataclasses import asdict

import click

from gpudbg import __version__
from gpudbg.backends import registry
from gpudbg.backends.base import Backend
from gpudbg.cli.options import backend_option, debugger_option, json_option
from gpudbg.errors import ToolError
from gpudbg.files import cache_folder

_ESSENTIAL = ("build", "run")


@click.command()
@backend_option
@debugger_option
@json_option
def command(backend: str, debugger: tuple[str, ...] | None, as_json: bool) -> int:
    """Show what this machine can do, and the fix for what it cannot.

    Exits with 4 when the back end that would be used lacks something.
    """
    chosen = registry.choose(backend, debugger)
    names = registry.NAMES if backend == "auto" else (backend,)
    backends = [chosen if name == chosen.name else registry.load(name) for name in names]
    if as_json:
        listed = {
            each.name: {"ready": _is_ready(each), "requirements": list(map(asdict, each.requirements()))}
            for each in backends
        }
        click.echo(json.dumps({"version": __version__, "backend": chosen.name, "backends": listed}))
    else:
        click.echo(f"gpudbg {__version__}; builds are kept in {cache_folder()}")
        for each in backends:
            _describe(each)
        advice = "Try `gpudbg demo`." if _is_ready(chosen) else "It is not ready, but captures and `gpudbg diff` work."
        click.echo(f"\ngpudbg would use the {chosen.name} back end. {advice}")
    return 0 if _is_ready(chosen) else ToolError.exit_code


def _is_ready(backend: Backend) -> bool:
    return not registry.lacking(backend, *_ESSENTIAL)


def _describe(backend: Backend) -> None:
    click.echo(f"\n{click.style(backend.name, bold=True)}: {'ready' if _is_ready(backend) else 'not ready'}")
    fixes = []
    for need in backend.requirements():
        optional = "" if need.needed_to in _ESSENTIAL else f" (optional, to {need.needed_to})"
        state = (
            click.style("found  ", "green") if need.found else click.style("missing", "yellow" if optional else "red")
        )
        click.echo(f"  {state}  {need.name:<18}{need.found or ''}{'' if need.found else optional}".rstrip())
        fixes += [need.fix] * (not need.found)
    for fix in dict.fromkeys(fixes):
        click.echo(click.wrap_text(fix, 100, "  fix      ", "           "))
