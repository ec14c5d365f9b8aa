"""`gpudbg tui`."""

from __future__ import annotations

from pathlib import Path

import click

from gpudbg.cli import interactive
from gpudbg.cli.options import run_options
from gpudbg.investigate.options import Options
from gpudbg.recipe.schema import Param
from gpudbg.session.registry import Cue


@click.command()
@click.argument("path", type=click.Path(path_type=Path), metavar="RECIPE|CAPTURE")
@run_options
@interactive.recipe_option
def command(path: Path, options: Options, params: dict[str, Param], judge_by: Path | None) -> int:
    """Run a recipe, or open a capture, and explore from the first bad cell. Press ? for the keys."""
    with interactive.opened(path, options, params, judge_by) as session:
        is_recipe = session.book().trusted and judge_by is None
        interactive.take_turns(session, Cue.TUI, "run" if is_recipe else None)
    return 0
