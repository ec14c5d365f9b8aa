"""Matches a recipe's plain kernel name with the name that a debugger prints."""

from __future__ import annotations

import re


def plain_name(function: str) -> str:
    """`ns::gemm` from `void ns::gemm<float, 8>(float*)`."""
    name = function.replace("(anonymous namespace)::", "")
    while (shorter := re.sub(r"<[^<>()]*>|\([^<>()]*\)|\[[^\[\]]*\]", "", name)) != name:
        name = shorter
    return (name.split() or [function])[-1]


def names_kernel(function: str, kernel: str) -> bool:
    """`kernel` may give namespaces, or template arguments to pick one instance."""
    if "<" in kernel:
        return (
            re.search(rf"(?:^|[:\s]|void){re.escape(kernel.replace(' ', ''))}", function.replace(" ", "")) is not None
        )
    return f"::{plain_name(function)}".endswith(f"::{kernel}")
