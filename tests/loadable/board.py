"""The generated driver on a simulated board: cocotb runs this module inside the simulator.

cocotbext-axi provides the AXI masters behind PYNQ's interface. The working directory holds rtl/
and the inputs of a scenario, and receives result.npz, which the calling test compares.
"""

import itertools
import logging
import random
import sys
from pathlib import Path
from types import SimpleNamespace

import cocotb
import numpy as np
import pytest
from cocotb.clock import Clock
from cocotb.task import bridge, resume
from cocotb.triggers import ClockCycles, RisingEdge
from cocotbext.axi import AxiLiteBus, AxiLiteMaster, AxiStreamBus, AxiStreamSink, AxiStreamSource

TIMEOUT = {"timeout_time": 2, "timeout_unit": "ms"}


class Buffer(np.ndarray):
    def freebuffer(self):
        pass


pynq = sys.modules["pynq"] = SimpleNamespace(
    allocate=lambda *layout: np.zeros(*layout).view(Buffer)
)
sys.path.insert(0, "rtl")
import hwnleq_driver as driver  # noqa: E402


def generate_pauses(seed, probability, max_cycles):
    generator = random.Random(seed)
    while True:
        cycles = generator.choice([1, 1, 2, 3, max_cycles])
        yield from [generator.random() < probability] * cycles


class Board:
    """Stands for a PYNQ overlay. The driver's blocking calls resume the simulation."""

    def __init__(self, dut, pause_probability):
        logging.getLogger(f"cocotb.{dut._name}").setLevel(logging.ERROR)
        self.dut, self.buffer, self.accepted_cycles = dut, None, []
        clocking = {"clock": dut.aclk, "reset": dut.aresetn, "reset_active_level": False}
        self.source = AxiStreamSource(
            AxiStreamBus.from_prefix(dut, "s_axis"), byte_size=8, **clocking
        )
        self.sink = AxiStreamSink(AxiStreamBus.from_prefix(dut, "m_axis"), byte_size=8, **clocking)
        channels = [self.source, self.sink]
        if hasattr(dut, "s_axi_awaddr"):
            self.master = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axi"), **clocking)
            write, read = self.master.write_if, self.master.read_if
            channels += [write.aw_channel, write.w_channel, write.b_channel]
            channels += [read.ar_channel, read.r_channel]
            self.equalizer = SimpleNamespace(
                read=resume(self.master.read_dword), write=resume(self.master.write_dword)
            )
        for seed, channel in enumerate(channels if pause_probability else ()):
            max_cycles = 60 if seed < 2 else 3  # long enough to fill or drain the core
            channel.set_pause_generator(generate_pauses(seed, pause_probability, max_cycles))
        self.dma = SimpleNamespace(
            sendchannel=SimpleNamespace(
                transfer=resume(self.send_buffer), wait=resume(self.source.wait)
            ),
            recvchannel=SimpleNamespace(
                transfer=lambda buffer: setattr(self, "buffer", buffer),
                wait=resume(self.fill_buffer),
            ),
        )
        cocotb.start_soon(self.record_inputs())

    async def send_buffer(self, buffer):
        await self.source.send(buffer.tobytes())

    async def fill_buffer(self):
        """The frame ends at TLAST, so its length checks that too."""
        frame = await self.sink.recv()
        self.buffer[:] = np.frombuffer(frame.tdata, np.uint8).reshape(self.buffer.shape)

    async def record_inputs(self):
        for cycle in itertools.count():
            await RisingEdge(self.dut.aclk)
            if self.dut.s_axis_tvalid.value == 1 and self.dut.s_axis_tready.value == 1:
                self.accepted_cycles.append(cycle)

    async def pulse_reset(self):
        self.dut.aresetn.value = 0
        await RisingEdge(self.dut.aclk)
        self.dut.aresetn.value = 1


async def start_board(dut, pause_probability):
    dut.aresetn.value = 0
    Clock(dut.aclk, 10, "ns").start(start_high=False)
    await ClockCycles(dut.aclk, 2)
    board = Board(dut, pause_probability)
    await board.pulse_reset()
    return board, await bridge(driver.Equalizer)(board)


@cocotb.test(**TIMEOUT)
@cocotb.parametrize(pause_probability=[0, 0.3])
async def switch_in_mid_stream(dut, pause_probability):
    board, equalizer = await start_board(dut, pause_probability)
    await bridge(equalizer.start_stream)(np.load("codes.npy"))
    paths = sorted(Path().glob("set-*.bin"))
    switches = [await bridge(equalizer.load_coefficients)(path) for path in paths]
    outputs = await bridge(equalizer.wait_for_outputs)()
    longest_gap = np.diff(board.accepted_cycles).max()
    np.savez(f"result-{pause_probability}", switches=switches, longest_gap=longest_gap, **outputs)


@cocotb.test(**TIMEOUT)
async def reset_during_a_write(dut):
    """vectors-0.npz is the reference for the reset values, and vectors-1.npz for set-1.bin."""
    board, equalizer = await start_board(dut, 0.3)
    vectors = [dict(np.load(f"vectors-{index}.npz")) for index in range(2)]
    write_count = len(driver.read_coefficient_file("set-1.bin")[1]) + 2

    async def count_mismatches(index):
        outputs = await bridge(equalizer.stream_codes)(vectors[index]["input_codes"])
        return driver.count_mismatches(outputs, vectors[index])

    async def reset_in_write(write_index, delay_cycles):
        for _ in range(write_index + 1):
            await RisingEdge(dut.s_axi_awready)
        await ClockCycles(dut.aclk, delay_cycles)
        await board.pulse_reset()

    # The ID, a coefficient, and SWITCH up to the middle of the switch itself.
    cases = [(0, 1), (3, 0), (3, 1), (3, 2), *((write_count - 1, cycles) for cycles in range(3))]
    for case in cases:
        await bridge(equalizer.load_coefficients)("set-1.bin")
        cocotb.start_soon(reset_in_write(*case))
        with pytest.raises(RuntimeError, match="a reset or another writer"):
            await bridge(equalizer.load_coefficients)("set-1.bin")
        assert await count_mismatches(0) == 0, case
    await board.pulse_reset()
    assert await bridge(equalizer.load_coefficients)("set-1.bin") == 0
    assert await count_mismatches(1) == 0


@cocotb.test(**TIMEOUT)
async def reject_invalid_loads(dut):
    board, equalizer = await start_board(dut, 0)
    with pytest.raises(ValueError, match="is for design 0x"):
        await bridge(equalizer.load_coefficients)("other.bin")
    design_id, values = driver.read_coefficient_file("set-1.bin")
    writes = [
        (0x100 + 4 * index, value.to_bytes(4, "little")) for index, value in enumerate(values)
    ]
    begin, switch = (0, design_id.to_bytes(4, "little")), (8, bytes(4))
    for sequence in (
        [(0, (design_id ^ 1).to_bytes(4, "little")), *writes],
        [begin, *writes[:-1]],
        [begin, writes[0], *writes[:-1]],
        [begin, (0x100, b"\1"), *writes[1:]],
        [begin, *writes, (writes[-1][0] + 4, bytes(4))],
    ):
        for address, data in (*sequence, switch):
            await board.master.write(address, data)
        status = await bridge(equalizer.read_status)()
        assert status == {"BUSY": False, "LOADING": False, "REJECTED": True, "LOADED": False}
    vectors = np.load("vectors-0.npz")
    outputs = await bridge(equalizer.stream_codes)(vectors["input_codes"])
    assert driver.count_mismatches(outputs, vectors) == 0
    assert await board.master.read_dword(0x10) == len(board.accepted_cycles)


@cocotb.test(**TIMEOUT)
async def run_driver_command(dut):
    """Each line of commands.txt holds the exit status and the arguments."""
    board, _ = await start_board(dut, 0.1)

    @resume
    async def program_overlay(_):
        await board.pulse_reset()
        return board

    pynq.Overlay = program_overlay
    for status, *arguments in map(str.split, Path("commands.txt").read_text().splitlines()):
        assert await bridge(driver.main)(["hwnleq.bit", *arguments]) == int(status)
