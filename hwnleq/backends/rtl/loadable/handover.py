"""The files that host software needs: the core's description, and its register map."""

from typing import Any

from hwnleq.backends.rtl.loadable.registers import (
    COEFFICIENT_OFFSET,
    CONTROL_REGISTERS,
    STATUS_BITS,
)
from hwnleq.backends.rtl.stream import AxisPort, StreamWrapper
from hwnleq.ir.loadable import count_transient_symbols
from hwnleq.ir.ops import Format

# The names that the templates of the register map use.
TEMPLATE_CONSTANTS = {
    "control_registers": CONTROL_REGISTERS,
    "status_bits": STATUS_BITS,
    "coefficient_offset": COEFFICIENT_OFFSET,
}


def describe_core(stream: StreamWrapper) -> dict[str, Any]:
    """The content of hwnleq_core.json, which hwnleq_driver.py reads."""
    return {
        "lanes": stream.core.lanes,
        "delay_symbols": stream.graph.delay_symbols,
        "memory_symbols": stream.graph.memory_symbols,
        "transient_symbols": count_transient_symbols(stream.graph),
        "input": _describe_port(stream.input_port),
        "output": _describe_port(stream.output_port),
        "register_map": _describe_registers(stream) if stream.is_loadable else None,
    }


def _describe_format(word: Format) -> dict[str, int]:
    return {"bits": word.bits, "signed": bool(word.signed), "frac_bits": int(word.frac_bits)}


def _describe_port(port: AxisPort) -> dict[str, Any]:
    fields = [
        {"name": each.name, "size": each.size, **_describe_format(each.word)}
        | {"offset_bytes": each.lsb // 8, "slot_bytes": each.slot_bits // 8}
        for each in port.fields
    ]
    return {"word_bytes": port.word_bits // 8, "symbol_bytes": port.bits // 8, "fields": fields}


def _describe_registers(stream: StreamWrapper) -> dict[str, Any]:
    offsets = {each.name: each.offset for each in CONTROL_REGISTERS}
    blocks = [
        {"name": each.name, "offset": each.offset, **_describe_format(each.coefficients.word)}
        | {"coefficient_indices": (each.numbers - 1).tolist()}
        for each in stream.core.registers.blocks
    ]
    return {
        "design_id": stream.design_id,
        "offsets": offsets | {"COEFFICIENTS": COEFFICIENT_OFFSET},
        "status_bits": list(STATUS_BITS),
        "blocks": blocks,
    }
