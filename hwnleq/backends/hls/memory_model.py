"""The 18K block RAMs that AMD's HLS tools give a ROM or a FIFO."""

import math

MAX_DISTRIBUTED_BITS = 1024  # a memory of at most this size is built of LUTs
READ_PORTS = 2
_BLOCK_SHAPES = ((512, 36), (1024, 18), (2048, 9), (4096, 4), (8192, 2), (16384, 1))


def count_block_rams(depth: int, width_bits: int, reads_per_cycle: int = 1) -> int:
    """A ROM is replicated until it has `reads_per_cycle` ports."""
    if depth * width_bits <= MAX_DISTRIBUTED_BITS:
        return 0
    # The 36-bit shape takes both ports for one read.
    shapes = _BLOCK_SHAPES if reads_per_cycle == 1 else _BLOCK_SHAPES[1:]
    block_count = min(
        math.ceil(depth / words) * math.ceil(width_bits / bits) for words, bits in shapes
    )
    return block_count * math.ceil(reads_per_cycle / READ_PORTS)
