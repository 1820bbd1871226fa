"""How near `mwnnm` comes to the arithmetic peak of one core, and whether its hot loops use wide vectors.

    python benchmarks/mwnnm_roofline.py

It restores 450x900 B-scans: real ones if RETINAD_DATA is set, and otherwise simulated ones. The kernels are compiled
twice: as they are, to be timed and disassembled, and with a counter after each addition, subtraction, multiplication
and division. A fused multiply-add counts as two. Comparisons, and NumPy's few passes, are timed but not counted.
"""

import multiprocessing
import os
import platform
import re
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from unittest.mock import patch

import numba
import numpy as np
from harness import b_scans
from llvmlite import ir

WINDOWS = 10  # of five B-scans; one for each real subject
ROUNDS = 10
PREPARE, REST = "prepare", "the rest"
ARITHMETIC = re.compile(r"\sv?(?:add|sub|mul|div|fn?m(?:add|sub)\d+)[ps][sd]\s.*")


def profile(clock, rounds):
    """What each step of one B-scan adds to `clock`, in the round where it adds least."""
    from retinad.kernels.backend import CPU
    from retinad.processors import load_processor

    def metered(function, step):
        def call(*arguments):
            start = clock()
            result = function(*arguments)
            spent[arguments[0].__name__.strip("_") if step == "run" else step] += clock() - start
            return result

        return call

    processor, windows, totals = load_processor("mwnnm", {"device": "cpu"}), np.split(b_scans(5 * WINDOWS), WINDOWS), []
    prepared = [[processor.prepare(frame) for frame in window] for window in windows]
    processor.warm_up()
    for _ in range(rounds):
        spent, start = Counter(), clock()
        with patch.object(CPU, "call", metered(CPU.call, "run")):
            for frames, window in zip(windows, prepared, strict=True):
                metered(processor.prepare, PREPARE)(frames[2])
                processor.restore(window)
        spent[REST] = clock() - start - spent.total()
        totals.append(spent)
    return {step: min(spent[step] for spent in totals) / WINDOWS for step in totals[0]}


def count_operations():
    """Must run in a process that has compiled no kernel yet."""
    from retinad.kernels.vectors import _Code

    counter, integer = np.zeros(1, np.int64), ir.IntType(64)

    def counted(write, operations):
        def method(self, *operands, **options):
            builder = getattr(self, "builder", self)
            place = builder.inttoptr(integer(counter.ctypes.data), integer.as_pointer())
            lanes = getattr(operands[0].type, "count", 1)
            builder.atomic_rmw("add", place, integer(operations * lanes), "monotonic")
            return write(self, *operands, **options)

        return method

    for name in ("fadd", "fsub", "fmul", "fdiv"):
        setattr(ir.IRBuilder, name, counted(getattr(ir.IRBuilder, name), 1))
    _Code.fma = counted(_Code.fma, 2)
    return profile(lambda: int(counter[0]), rounds=1)


def peak_rate(lanes):
    """Operations a second of a loop of independent fused multiply-adds that never leave the registers."""
    from retinad.kernels.vectors import fma, load, store

    @numba.njit
    def spin(values, factor, rounds):
        one, two, three = load(values, 0, 0, lanes), load(values, 1, 0, lanes), load(values, 2, 0, lanes)
        for _ in range(rounds):
            one, two, three = fma(one, factor, factor), fma(two, factor, factor), fma(three, factor, factor)
        store(values, 0, 0, one + two + three)

    rounds, seconds = 10**7, []
    for _ in range(6):
        start = time.thread_time()
        spin(np.ones((3, lanes), np.float32), np.float32(0.5), rounds)
        seconds.append(time.thread_time() - start)
    return 2 * 3 * lanes * rounds / min(seconds)


def hot_kernels():
    from retinad.processors import filters, noise, registration
    from retinad.processors.mwnnm import fast, fusion, low_rank, residual, structure

    return [
        *(filters.convolve_rows, filters.average_cells, noise._measure_tiles),
        *(registration._subtract_runs, registration._correlate, registration._best_path),
        *(fast._look_up, structure._test_windows, fusion._average, low_rank._denoise_groups, low_rank._add_detail),
        *(residual._find_residual, residual._split_off_broad, residual._keep_findings),
    ]


def looped_arithmetic(kernel):
    """The arithmetic instructions that lie between a label and a jump back to it, in a kernel and those it calls."""
    lines = kernel.inspect_asm(kernel.signatures[0]).splitlines()
    labels, looped = {}, set()
    for number, line in enumerate(lines):
        if label := re.match(r"(\.?LBB\w+):", line):
            labels[label[1]] = number
        elif (jump := re.match(r"\s+j\w+\s+(\S+)", line)) and jump[1] in labels:
            looped.update(range(labels[jump[1]], number))
    return [lines[number] for number in looped if ARITHMETIC.match(lines[number])]


def check_assembly():
    print("\n| Kernel | Arithmetic instructions in loops | On 256 bits or more |\n|---|---|---|")
    narrow = []
    for kernel in hot_kernels():
        instructions = looped_arithmetic(kernel)
        wide = sum("%ymm" in line or "%zmm" in line for line in instructions)
        print(f"| {kernel.__name__.strip('_')} | {len(instructions)} | {wide} |")
        if not wide:
            narrow.append(kernel.__name__)
    return f"no loop uses AVX2 in {', '.join(narrow)}" if narrow else None


def main():
    with tempfile.TemporaryDirectory() as counting, tempfile.TemporaryDirectory() as timing:
        os.environ["NUMBA_CACHE_DIR"] = counting
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            operations = child.submit(count_operations).result()
        os.environ["NUMBA_CACHE_DIR"] = timing  # a cached kernel cannot be disassembled
        numba.config.reload_config()
        seconds = profile(time.thread_time, ROUNDS)
    peak = max(peak_rate(lanes) for lanes in (16, 32, 64))  # 12 registers of 128, 256 and 512 bits
    operations["all"], seconds["all"] = sum(operations.values()), sum(seconds.values())
    print(f"The peak of one core is {peak / 1e9:.0f} GFLOP/s.\n")
    print("| Step | MFLOP | ms | GFLOP/s | Of the peak |\n|---|---|---|---|---|")
    for step in sorted(seconds, key=seconds.get, reverse=True):
        count, rate = operations[step], operations[step] / seconds[step]
        print(f"| {step} | {count / 1e6:.1f} | {seconds[step] * 1e3:.2f} | {rate / 1e9:.1f} | {rate / peak:.0%} |")
    return check_assembly() if platform.machine() in ("x86_64", "AMD64") else None


if __name__ == "__main__":
    sys.exit(main())
