"""ROMs and RAMs, in the coding style that synthesis tools infer."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hwnleq.backends.rtl.module import Module, wrap_list
from hwnleq.backends.rtl.signal import Signal
from hwnleq.ir.ops import Ints

ROM_LATENCY = 2  # block RAM is slow without its output register
ROM_WORD_BITS = 72  # the widest port of a block RAM
WORDS_PER_CONSTANT = 256
MIN_BLOCK_ROM_BITS = 2048
MIN_BLOCK_RAM_BITS = 2048
BRAM_18K_SHAPES = ((512, 36), (1024, 18), (2048, 9), (4096, 4), (8192, 2), (16384, 1))


def count_block_rams(depth: int, bits: int) -> int:
    return min(-(-depth // rows) * -(-bits // width) for rows, width in BRAM_18K_SHAPES)


def count_ram_luts(depth: int, bits: int) -> int:
    """Eight LUTs hold 32 words of 14 bits, or 64 words of 7."""
    return 8 * (-(-bits // 14) if depth <= 32 else -(-bits // 7) * depth // 64)


def get_column_range(column: Ints, time: int = 0) -> Signal:
    return Signal(int(column.min()), int(column.max()), time)


def build_rom(
    module: Module, address: Signal, columns: Sequence[Ints], fields: Sequence[Signal] = ()
) -> list[Signal]:
    """column[address] for each column, in the range of its field if those are given."""
    fields = fields or [get_column_range(column) for column in columns]
    words: list[list[int]] = []
    for k, field in enumerate(fields):
        if not words or sum(fields[j].bits for j in words[-1]) + field.bits > ROM_WORD_BITS:
            words.append([])
        words[-1].append(k)
    results = []
    for word in words:
        content, bits, offsets = np.zeros(len(columns[0]), object), 0, []
        for k in word:
            content |= (columns[k].astype(object) & (1 << fields[k].bits) - 1) << bits
            offsets.append(bits)
            bits += fields[k].bits
        read = _read_rom(module, address, content.tolist(), bits)
        results += [
            replace(fields[k], time=read.time, net=read.net, lsb=lsb)
            for k, lsb in zip(word, offsets, strict=True)
        ]
    return results


def _read_rom(module: Module, address: Signal, content: list[int], bits: int) -> Signal:
    name, depth = module.allocate_name("rom"), len(content)
    in_block = depth * bits >= MIN_BLOCK_ROM_BITS
    style = '(* rom_style = "block" *) ' if in_block else ""
    module.lines.append(f"{style}reg [{bits - 1}:0] {name} [0:{depth - 1}];")
    initialize_memory(module, name, content, bits)
    cost = {"bram_18k": count_block_rams(depth, bits), "ff": 0}
    if not in_block:
        cost = {"lut": bits * -(-depth // 64)}
    word = Signal(0, (1 << bits) - 1, address.time + 1)
    read = module.add_register("word", f"{name}[{address}]", word, **cost)
    return module.delay_to(read, address.time + ROM_LATENCY)


def initialize_memory(module: Module, memory: str, content: list[int], bits: int) -> None:
    for start in range(0, len(content), WORDS_PER_CONSTANT):
        words = content[start : start + WORDS_PER_CONSTANT]
        module.lines += _format_initializer(module, memory, start, words, bits)


def _format_initializer(
    module: Module, memory: str, start: int, words: list[int], bits: int
) -> list[str]:
    """A parameter and a loop: one statement per word needs gigabytes to compile."""
    parameter = module.allocate_name(f"{memory.upper()}_FROM_{start}")
    k = module.allocate_name("address")
    last = start + len(words) - 1
    return [
        f"localparam [{len(words) * bits - 1}:0] {parameter} = {{",
        *wrap_list([f"{bits}'h{word:0{-(-bits // 4)}x}" for word in words]),
        "};",
        f"integer {k};",
        f"initial for ({k} = {start}; {k} <= {last}; {k} = {k} + 1)",
        f"  {memory}[{k}] = {parameter}[({last} - {k}) * {bits} +: {bits}];",
    ]


def build_ram(
    module: Module, enable: Signal, index: Signal, value: Signal, address: Signal
) -> Signal:
    """A simple dual-port RAM: writes `value` at `index` if `enable`, and reads `address`."""
    name, depth, bits = module.allocate_name("ram"), 1 << index.bits, value.bits
    in_block = depth * bits >= MIN_BLOCK_RAM_BITS
    style = "block" if in_block else "distributed"
    module.lines.append(f'(* ram_style = "{style}" *) reg [{bits - 1}:0] {name} [0:{depth - 1}];')
    entry = replace(value, time=address.time + 1)
    module.add_clocked(entry.time, f"if ({enable}) {name}[{index}] <= {value};")
    cost = {"lut": count_ram_luts(depth, bits) + (depth > 64) * (bits + depth // 64)}
    if in_block:
        cost = {"bram_18k": count_block_rams(depth, bits), "ff": 0}
    read = module.add_register("entry", f"{name}[{address}]", entry, **cost)
    return module.delay_to(read, address.time + ROM_LATENCY) if in_block else read
