"""Compile a kernel for NVIDIA GPUs, from the same source as for the CPU.

Numba turns the kernel into LLVM's language, and the LLVM that comes with it turns that into PTX, which the driver
loads. This needs neither a GPU nor a CUDA toolkit. The kernel must allocate nothing and call no library.
"""

import inspect
import itertools
import re
import uuid
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba.core import types
from numba.core.compiler_lock import global_compiler_lock

ENTRY = "at_each_place"
_TRIPLE, _OLDEST_GPU = "nvptx64-nvidia-cuda", "sm_75"  # CUDA 13 supports none older
_SPAN = types.UniTuple(types.int64, 3)
_WORD = ir.IntType(64)
_GLOBAL_MEMORY = 1  # an address space of LLVM
# No array on the GPU has an owner to count references to.
_COUNTING = re.compile(r"^ +(?:tail )?call void @NRT_(?:in|de)cref\(.*$", re.MULTILINE)


def ptx_of(kernel: Any, kinds: tuple[Any, ...]) -> str:
    """The program whose function ENTRY runs a kernel in one thread for each place. It is kept beside numba's cache.

    `kinds` are the numba types of the arguments after the spans. ENTRY takes the start, step and length of the rows,
    the same of the columns, and the address of those arguments. They lie there in words of 8 bytes: an integer as
    int64, a float as float64, and an array as its address followed by its shape.
    """
    sources = b"".join(Path(file).read_bytes() for file in (__file__, inspect.getfile(kernel.py_func)))
    version = zlib.crc32(sources + f"{kinds}{numba.__version__}".encode())
    path = kernel.stats.cache_path and Path(kernel.stats.cache_path, f"{kernel.__qualname__}-{version:08x}.ptx")
    with global_compiler_lock:  # threads that want the same kernel wait for the first to keep it
        if path and path.is_file():
            return str(path.read_text())
        ptx = _compile(kernel, kinds)
        if path:
            with suppress(OSError):
                draft = path.with_suffix(f".{uuid.uuid4().hex}")
                draft.write_text(ptx)
                draft.replace(path)
    return ptx


def _compile(kernel: Any, kinds: tuple[Any, ...]) -> str:
    signature = (_SPAN, _SPAN, *kinds)
    options: dict[str, Any] = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    compiled = numba.njit(signature, **options)(kernel.py_func)
    module = llvm.parse_assembly(_COUNTING.sub("", compiled.inspect_llvm(signature)))
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(_TRIPLE).create_target_machine(cpu=_OLDEST_GPU, opt=3)
    entry = llvm.parse_assembly(str(_entry(compiled.overloads[signature], kinds)))
    for part in (module, entry):
        part.triple, part.data_layout = _TRIPLE, str(machine.target_data)
    module.link_in(entry)
    for value in (*module.functions, *module.global_variables):
        if value.name != ENTRY and not value.is_declaration:
            value.linkage = "internal"
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.inlining_threshold = 100_000  # a call would hide from the GPU which memory an array is in
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return str(machine.emit_assembly(module))


def _entry(compiled: Any, kinds: tuple[Any, ...]) -> ir.Module:
    """The function that each thread runs: it finds its place, and calls the kernel as numba would."""
    context, module = compiled.target_context, ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [_WORD] * 7), ENTRY)
    function.calling_convention = "ptx_kernel"
    builder, offsets = ir.IRBuilder(function.append_basic_block()), itertools.count(0, 8)
    top, down, rows, left, across, columns, words = function.args

    def pointer(address: Any, kind: Any) -> Any:
        scalar = context.get_data_type(kind)
        return builder.addrspacecast(builder.inttoptr(address, scalar.as_pointer(_GLOBAL_MEMORY)), scalar.as_pointer())

    def word(kind: Any = types.int64) -> Any:
        stored = types.float64 if isinstance(kind, types.Float) else types.int64
        value = builder.load(pointer(builder.add(words, _WORD(next(offsets))), stored))
        return context.cast(builder, value, stored, kind)

    def register(name: str) -> Any:
        read = ir.Function(module, ir.FunctionType(ir.IntType(32), []), f"llvm.nvvm.read.ptx.sreg.{name}.x")
        return builder.zext(builder.call(read, []), _WORD)

    def span(start: Any, step: Any, count: Any) -> Any:
        place = builder.add(start, builder.mul(step, count))
        return context.make_tuple(builder, _SPAN, [place, builder.add(place, _WORD(1)), _WORD(1)])

    def array(kind: Any) -> Any:
        data, shape = pointer(word(), kind.dtype), [word() for _ in range(kind.ndim)]
        strides = [_WORD(kind.dtype.bitwidth // 8)]
        for length in shape[:0:-1]:
            strides.insert(0, builder.mul(strides[0], length))
        made = context.make_array(kind)(context, builder)
        context.populate_array(made, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
        return made._getvalue()

    thread = builder.add(builder.mul(register("ctaid"), register("ntid")), register("tid"))
    with builder.if_then(builder.icmp_unsigned("<", thread, builder.mul(rows, columns))):
        spans = span(top, down, builder.udiv(thread, columns)), span(left, across, builder.urem(thread, columns))
        arguments = [array(kind) if isinstance(kind, types.Array) else word(kind) for kind in kinds]
        callee = context.declare_function(module, compiled.fndesc)
        context.call_conv.call_function(builder, callee, types.none, compiled.signature.args, [*spans, *arguments])
    builder.ret_void()
    return module
