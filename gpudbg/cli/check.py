"""`gpudbg check`."""

from __future__ import annotations

from pathlib import Path

import click
import msgspec

from gpudbg.capture.file import is_capture
from gpudbg.cli import failures
from gpudbg.cli.dry_run import describe
from gpudbg.cli.options import File, json_option, run_options
from gpudbg.cli.status_line import StatusLine
from gpudbg.errors import InputError
from gpudbg.files import refuse_to_overwrite_work, require_writable
from gpudbg.investigate.api import examine, verdict_of
from gpudbg.investigate.investigation import load_program
from gpudbg.investigate.options import Options
from gpudbg.investigate.preview import preview
from gpudbg.recipe.load import load_recipe
from gpudbg.recipe.schema import Param
from gpudbg.ui.report.text import print_verdict

_GIT_BISECT_SKIP = 125
_WORST_FIRST = (2, 4, 1, 3, 0)


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="RECIPE...|CAPTURE")
@run_options
@click.option("--capture", "keep", type=File, metavar="FILE", help="Keep all that was read, to open anywhere.")
@click.option("--report", type=File, metavar="FILE.html", help="Write one page with the verdict and heat maps.")
@click.option("--recipe", "judge_by", type=File, metavar="RECIPE", help="Judge a capture again by this recipe.")
@click.option("--dry-run", is_flag=True, help="Show the anchors, variables, shapes and time, and run nothing.")
@click.option("--git-bisect", is_flag=True, help="Exit 125 (skip) on an error or an inconclusive run.")
@json_option
def command(
    paths: tuple[Path, ...],
    options: Options,
    params: dict[str, Param],
    keep: Path | None,
    report: Path | None,
    judge_by: Path | None,
    dry_run: bool,
    git_bisect: bool,
    as_json: bool,
) -> int:
    """Run a recipe, and say at which stage the data first goes wrong.

    Exit codes: 0 clean, 1 corrupt or fault, 2 bad input, 3 inconclusive, 4 a tool failed.
    """
    if len(paths) > 1 and (keep or report):
        raise InputError("--capture and --report hold one recipe's result", hint="Check one recipe at a time.")
    if report is not None:
        require_writable(report)
        refuse_to_overwrite_work(report)
    codes: list[int] = []
    for path in paths:
        if len(paths) > 1 and not as_json:
            click.echo(f"\n{path}:" if codes else f"{path}:")
        try:
            if dry_run:
                codes.append(_dry_run(path, options, params, as_json))
                continue
            with StatusLine() as progress:
                capture = examine(path, options, params, progress, keep=keep, judge_by=judge_by)
            verdict = verdict_of(capture)
            if as_json:
                click.echo(verdict.to_json())
            else:
                print_verdict(verdict)
            if report is not None:
                from gpudbg.ui.report.html import write_report

                write_report(capture, report)
            codes.append(verdict.exit_code)
        except Exception as error:  # Also a fault of our own, which `git bisect` must not take for a bad commit.
            codes.append(failures.report(error, as_json=as_json))
    worst = min(codes, key=_WORST_FIRST.index)
    return _GIT_BISECT_SKIP if git_bisect and worst > 1 else worst


def _dry_run(path: Path, options: Options, params: dict[str, Param], as_json: bool) -> int:
    if path.is_file() and is_capture(path):
        raise InputError(
            f"--dry-run is for a recipe, and {path} is a capture", hint="Leave it out: a capture runs nothing."
        )
    found = preview(load_program(load_recipe(path, params), options), options)
    click.echo(msgspec.json.encode(found).decode() if as_json else describe(found))
    return 0
