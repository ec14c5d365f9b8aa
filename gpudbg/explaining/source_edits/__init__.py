"""Finds the small edits of a Triton kernel's source, or of its launch, that make the wrong outputs right.

`judge.blame.mends` edits compiled instructions, which serves C++, whose unoptimised code has one for each operator.
Triton spreads a tile's operator over many instructions and folds its `constexpr`s away, so here the source is edited.

sites       the kernel's expressions, and the values that are in reach of each
mistakes    what the author may have meant in place of an expression or a statement
launching   the same for the launch's arguments and grid
goals       runs an edited kernel, and judges what it leaves
downstream  does that for a kernel whose results PyTorch or other kernels compute on from
search      tries the edits, the likeliest first
wording     turns those that mend into blame
"""
