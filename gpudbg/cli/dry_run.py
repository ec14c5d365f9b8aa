"""A dry run as text."""

from __future__ import annotations

from gpudbg.investigate.preview import BufferPreview, Preview
from gpudbg.wording import plural, short_place, shortened


def describe(preview: Preview) -> str:
    by = "" if preview.method == "none" else f", by {preview.method}"
    lines = [f"{preview.kernel} on the {preview.backend} back end{by}. Nothing was built or run.", ""]
    if preview.tensors:
        lines += ["launch and exit", *map(_item, preview.tensors)]
    for stage in preview.stages:
        visits = f"{plural(stage.visits, 'visit')} a block" if stage.visits else "visits unknown"
        lines.append(f"{stage.name}  {short_place(stage.file, stage.line)}  `{_short(stage.statement)}`  {visits}")
        lines += map(_item, stage.buffers)
    if not preview.estimated_seconds:
        return "\n".join(lines)
    times = ", ".join(f"{seconds:g} s by {method}" for method, seconds in preview.estimated_seconds.items())
    unknown = " Stages with unknown visits count once." * any(stage.visits is None for stage in preview.stages)
    return "\n".join(
        [
            *lines,
            "",
            f"Estimated time for one block of 128 threads: {times}.",
            f"Compiling and the program's own work come on top.{unknown}",
        ]
    )


def _item(item: BufferPreview) -> str:
    name = item.name if item.read == item.name else f"{item.name} = {item.read}"
    shape = f"({item.shape})" if isinstance(item.shape, str) else item.shape and str(item.shape)
    declared = item.declaration and f"declared `{_short(item.declaration)}`"
    facts = "  ".join(str(part) for part in (name, item.dtype, shape, declared) if part)
    return f"    {facts}" + (f"\n        expect {_short(item.expect, 100)}" if item.expect else "")


def _short(text: str, width: int = 60) -> str:
    return shortened(" ".join(text.split()), width)
