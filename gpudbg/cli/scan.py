"""`gpudbg scan`."""

from __future__ import annotations

import shutil
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

import click

from gpudbg.cli.failures import INTERRUPTED
from gpudbg.cli.options import File, json_option, program_options, rank_option
from gpudbg.cli.status_line import StatusLine
from gpudbg.errors import InputError
from gpudbg.investigate.options import Options
from gpudbg.program.command_line import CommandLine
from gpudbg.scan.api import scan
from gpudbg.scan.ranks import RankFolder
from gpudbg.scan.record import AgentProgram
from gpudbg.scan.report import ScanReport, TimelineRow
from gpudbg.wording import on_one_line, plural, relative_place

_FIRST_EVENTS, _LAST_EVENTS = 16, 8
_COLOURS = {"clean": "green", "inconclusive": "yellow"}


@click.command()
@program_options
@click.option("--all", "everything", is_flag=True, help="Read every launch and buffer, however long it takes.")
@click.option("--nan", is_flag=True, help="Only look for the first NaN or infinity: in every launch, at full speed.")
@click.option("--save", type=File, metavar="FILE", help="Record the launch that makes it. Implies --nan.")
@click.option(
    "--ranks",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Leave each rank's result in this shared folder. Implies --nan. With no command, merge what is there.",
)
@rank_option
@json_option
def command(
    program: CommandLine | None,
    options: Options,
    kernel: str | None,
    everything: bool,
    nan: bool,
    save: Path | None,
    folder: Path | None,
    rank: int | None,
    as_json: bool,
) -> int:
    """Run a program as it is, and say what is wrong among its allocations, copies and launches.

    \b
      gpudbg scan -- ./program 1024
      gpudbg scan -- python train.py
      gpudbg scan kernel.cu -- 1024
      srun gpudbg scan --ranks job7 -- python train.py; gpudbg scan --ranks job7

    Exit codes: 0 clean, 1 a finding, 2 bad input, 3 inconclusive, 4 a tool failed. Ctrl-C prints what was seen so far.
    """
    if folder and save:
        raise InputError("--ranks keeps the recording in its folder", hint="Leave out --save.")
    if folder and program and rank is not None:
        raise InputError("with --ranks, every rank is scanned", hint="Give --rank when you merge the folder.")
    with StatusLine() as progress:
        if program is None:
            assert folder
            report = RankFolder(folder).report(rank)
        elif folder:
            report = AgentProgram(program, options, progress, kernel).scan_into(folder)
        elif nan or save or rank is not None:
            report = AgentProgram(program, options, progress, kernel, rank).scan(save)
        else:
            report = scan(program, options, progress, kernel=kernel, everything=everything)
    click.echo(report.to_json() if as_json else "\n".join(_lines(report)))
    return INTERRUPTED if report.interrupted else report.exit_code


def _lines(report: ScanReport) -> Iterator[str]:
    yield from _timeline(report.timeline)
    count = report.coverage.launches
    launches = f"{plural(count, 'launch')} followed" + f" on {report.backend}" * bool(count)
    verdict = click.style(report.verdict, _COLOURS.get(report.verdict, "red"), bold=True)
    yield f"{verdict}   {plural(len(report.findings), 'finding') if report.findings else 'no finding'}, {launches}"
    for found in report.findings:
        yield ""
        place = _place(found.file, found.line) or on_one_line(f"in {found.function}()" if found.function else "")
        doubt = " (a suspicion)" if found.suspicion else ""
        yield f"  {click.style(found.kind, bold=True)}{doubt}   {place}".rstrip()
        rows = {
            "what": found.message,
            "line": _place(found.kernel_file, found.kernel_line),
            "evidence": found.evidence,
            "fix": found.fix,
        }
        yield from (_row(f"    {label}", text) for label, text in rows.items() if text)
    notes = [*(("  unsure", text) for text in report.reasons), *(("  note", text) for text in report.remarks)]
    if report.verdict == "clean":
        notes.append(("  next", "Values were not compared with what they should be: `gpudbg init` starts that."))
    yield from ["", *(_row(label, text) for label, text in notes)] if notes else ()


def _timeline(events: tuple[TimelineRow, ...]) -> Iterator[str]:
    rows = [
        (_place(each.file and Path(each.file).name, each.line), on_one_line(each.call), _what(each)) for each in events
    ]
    if (left_out := len(rows) - _FIRST_EVENTS - _LAST_EVENTS) > 1:
        rows[_FIRST_EVENTS:-_LAST_EVENTS] = [("", "...", f"{left_out:,} more; --json has them all")]
    places, calls = (max((len(row[column]) for row in rows), default=0) for column in (0, 1))
    for place, call, what in rows:
        yield f"  {click.style(place.ljust(places + 2 * bool(places)), dim=True)}{call:{calls}}  {what}".rstrip()
    yield from [""] if rows else ()


def _what(event: TimelineRow) -> str:
    return on_one_line(event.what) + (f"  ({event.times:,} times)" if event.times > 1 else "")


def _row(label: str, text: str) -> str:
    """Formats a labelled sentence. It is wrapped only on a terminal, since a log is read with grep."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 10_000
    return textwrap.fill(on_one_line(text), max(width, 40), initial_indent=label.ljust(14), subsequent_indent=" " * 14)


def _place(file: str | None, line: int | None) -> str:
    return on_one_line(relative_place(file, line))
