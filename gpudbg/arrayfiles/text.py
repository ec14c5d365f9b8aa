"""Text dumps: one row of numbers a line. Printing has rounded them, which a comparison must allow for."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import IO

import numpy as np

from gpudbg import dtypes
from gpudbg.dtypes import Array, DType
from gpudbg.errors import InputError
from gpudbg.wording import plural, shortened

_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19\x1c-\x1f\x7f]")
_COMMENT = re.compile(r"(?<!\d\.)#(?!N/A|[A-Z/0]+[!?])[^\r\n]*")
"""Not MSVC's `1.#INF` or a spreadsheet's `#DIV/0!`, which would silently become 1 and a lost row."""
_NUMBER = re.compile(rb"(?<!\d)\d{1,60}(?!\d)|nan|inf", re.IGNORECASE)
_FRACTION = re.compile(r"(?=\.?\d)(\d*)\.?(\d*)([eE][-+]?\d+)?")
_SAMPLES, _SAMPLE_CHARACTERS = 16, 4096
"""To see how a long dump was printed. They are spread over it, since `%g` shows no digits of a stretch of zeros."""
_COARSE = 2.0**-8
"""Printing that moves typical values by this much, as rounding to bfloat16 does, can hide a real mistake."""
_LAYOUT = "Write numbers like 1234.5, as many on each line, between commas, tabs or spaces. Begin other lines with #."


@dataclass(frozen=True)
class PrintedDigits:
    count: int
    is_fixed: bool
    """The count is of decimal places, as with %f, and not of significant digits, as with %g and %e."""

    def rounding(self, values: Array) -> Array:
        """The most that printing can have moved each of these values."""
        with np.errstate(all="ignore"):
            sizes = np.abs(values.astype(np.float64))
            first = 0 * sizes - 1 if self.is_fixed else np.floor(np.log10(sizes * (1 + 1e-7)))
            return np.asarray(np.nan_to_num(10.0 ** (first + 1 - self.count) / 2, posinf=0))

    def __str__(self) -> str:
        return plural(self.count, "decimal place" if self.is_fixed else "digit")


@dataclass(frozen=True)
class Forgiven:
    """Cells that differed by no more than printing explains."""

    cells: int
    digits: PrintedDigits
    is_coarse: bool


def is_text(start: bytes) -> bool:
    """Whether a file that starts so is text: mostly ASCII, with a number in it and no control characters."""
    if start[:2] in (b"\xff\xfe", b"\xfe\xff"):  # UTF-16 is refused as text, and must not pass for raw bytes.
        start = start[2:].replace(b"\x00", b"")
    is_mostly_ascii = 4 * sum(byte > 127 for byte in start.removeprefix(b"\xef\xbb\xbf")) < len(start)
    return is_mostly_ascii and not _CONTROL.search(start) and bool(_NUMBER.search(start))


def read_text(file: IO[bytes], place: str, dtype: DType | None) -> tuple[Array, PrintedDigits | None]:
    """Read the numbers, in the first of `dtype` and the usual types that can have printed them."""
    try:
        body = _COMMENT.sub("", file.read().decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError("it is text, but not UTF-8", place=place, hint="Save it as UTF-8 or ASCII.") from error
    delimiter = next((mark for mark in ";," if mark in body), None)
    # A loop of printf("%f, ") leaves a delimiter at the end of each row.
    rows = [row for line in body.splitlines() if (row := line.strip().rstrip(f"{delimiter or ''} \t"))]
    if not rows:
        raise InputError("it holds no numbers", place=place, hint=_LAYOUT)
    is_whole = not re.search("[.eEnN]", body)
    widest = np.dtype(np.float64 if not is_whole else np.int64 if "-" in body else np.uint64)
    try:
        values = np.loadtxt(rows, widest, comments=None, delimiter=delimiter, quotechar='"', ndmin=1)
    except ValueError as error:
        cause = shortened(str(error).partition("; use `usecols`")[0].rstrip("."), 200)
        raise InputError(f"it is text, but no table of numbers: {cause}", place=place, hint=_LAYOUT) from error
    digits = None if is_whole else _printed_digits(body)
    usual = np.dtype(np.int64 if is_whole else np.float32)
    with np.errstate(all="ignore"):
        for narrow in (values.astype(each) for each in (dtype, usual) if each is not None):
            if _differs_by_printing(values, narrow, digits.rounding(values) if digits else 0).all():
                return narrow, digits
    return values, digits


def _sampled_numbers(body: str) -> list[tuple[str, str, str]]:
    if len(body) <= _SAMPLES * _SAMPLE_CHARACTERS:
        return _FRACTION.findall(body)
    starts = (max(body.find("."), 0), *range(0, len(body), len(body) // _SAMPLES))
    # A sample's first and last numbers may be cut short.
    return [number for at in starts for number in _FRACTION.findall(body[at : at + _SAMPLE_CHARACTERS])[1:-1]]


def _printed_digits(body: str) -> PrintedDigits | None:
    numbers = _sampled_numbers(body)
    places = {len(fraction) for _, fraction, _ in numbers}
    if len(places) == 1 and not any(exponent for _, _, exponent in numbers):
        return PrintedDigits(places.pop(), is_fixed=True)
    lengths = [len((whole + fraction).lstrip("0")) for whole, fraction, _ in numbers]
    return PrintedDigits(max(lengths), is_fixed=False) if lengths else None


def _differs_by_printing(one: Array, other: Array, rounding: Array | float) -> Array:
    one, other = dtypes.widen(one), dtypes.widen(other)
    # A value halfway between two printed ones is a little further from either in binary.
    is_close = np.abs(one - other) < rounding * 1.001
    return np.asarray(is_close | (one == other) | ((one != one) & (other != other)))


def forgive_printing(
    actual: Array, expected: Array, of_actual: PrintedDigits | None, of_expected: PrintedDigits | None
) -> tuple[Array, Array, Forgiven | None]:
    """Give a text dump the other array's value wherever the two differ only by how the dump was printed."""
    printed = [(values, digits) for values, digits in ((actual, of_actual), (expected, of_expected)) if digits]
    if not printed or actual.shape != expected.shape or "c" in (actual.dtype.kind, expected.dtype.kind):
        return actual, expected, None
    roundings = [digits.rounding(values) for values, digits in printed]
    with np.errstate(all="ignore"):
        close = _differs_by_printing(actual, expected, sum(roundings)) & (actual != expected) & np.isfinite(expected)
    if not close.any():
        return actual, expected, None
    coarsest = int(np.argmax([rounding[close].max() for rounding in roundings]))
    typical = np.abs(dtypes.widen(expected[np.isfinite(expected)])).mean()
    is_coarse = bool(roundings[coarsest][close].mean() > _COARSE * typical)
    forgiven = Forgiven(int(close.sum()), printed[coarsest][1], is_coarse)
    if of_expected and dtypes.is_float(expected.dtype):
        return actual, np.where(close, actual.astype(expected.dtype), expected), forgiven
    return np.where(close, expected.astype(actual.dtype), actual), expected, forgiven
