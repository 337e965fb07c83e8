"""This module computes the 64-bit HighwayHash that Riegeli uses as its checksum.

PyPI has no wheel of it, and NumPy is too slow for it, since each 32 bytes depend on those before. So the hash is
built from LLVM's vector instructions, which llvmlite compiles when this module is imported. The names are those of
the reference implementation.
"""

import ctypes
from typing import Any

from rlprep.errors import require

ir, llvm = require("llvmlite.ir", "envlogger"), require("llvmlite.binding", "envlogger")

_PACKET = 32
_KEY = [int.from_bytes(word, "little") for word in (b"Riegeli/", b"records\n") * 2]
_MUL0 = [0xDBE6D5D5FE4CCE2F, 0xA4093822299F31D0, 0x13198A2E03707344, 0x243F6A8885A308D3]
_MUL1 = [0x3BD39E10CB0EF593, 0xC0ACF169B5F18A8C, 0xBE5466CF34E90C6C, 0x452821E638D01377]
_ZIPPER = [half + at for half in (0, 16) for at in (3, 12, 2, 5, 14, 1, 15, 0, 11, 4, 10, 13, 9, 6, 8, 7)]
_SWAP_HALVES, _PERMUTE = [1, 0, 3, 2, 5, 4, 7, 6], [5, 4, 7, 6, 1, 0, 3, 2]  # of 32-bit words
_WORD, _INDEX = ir.IntType(64), ir.IntType(32)
_LANES, _HALVES = ir.VectorType(_WORD, 4), ir.VectorType(_INDEX, 8)


def highway_hash(message: bytes) -> int:
    packets, rest = divmod(len(message), _PACKET)
    return _compiled(message, packets, _padded(message[packets * _PACKET :]), rest)


def _padded(tail: bytes) -> bytes:
    """Return the packet that stands for a message's last bytes, which are fewer than 32."""
    odd = len(tail) % 4
    words = tail[: len(tail) - odd]
    if len(tail) >= 16:
        return words.ljust(28, b"\0") + tail[-4:]
    last = bytes([tail[-odd], tail[-odd + odd // 2], tail[-1]]) if odd else b""
    return (words.ljust(16, b"\0") + last).ljust(_PACKET, b"\0")


def _program() -> Any:
    """Return a module with the function hash(packets, their count, the padded tail, the tail's size)."""
    module, pointer = ir.Module(), _LANES.as_pointer()
    function = ir.Function(module, ir.FunctionType(_WORD, [pointer, _WORD, pointer, _WORD]), "hash")
    (packets, count, tail, rest), code = function.args, ir.IRBuilder(function.append_basic_block())
    v0, v1, mul0, mul1, at = (code.alloca(kind) for kind in (*[_LANES] * 4, _WORD))

    def change(lanes: Any, operation: Any, operand: Any) -> None:
        code.store(operation(code.load(lanes), operand), lanes)

    def shuffled(lanes: Any, order: list[int]) -> Any:
        parts = code.bitcast(lanes, ir.VectorType(ir.IntType(256 // len(order)), len(order)))
        return code.bitcast(code.shuffle_vector(parts, parts, ir.VectorType(_INDEX, len(order))(order)), _LANES)

    def low_times_high(low: Any, high: Any) -> Any:
        return code.mul(code.and_(code.load(low), _LANES(2**32 - 1)), code.lshr(code.load(high), _LANES(32)))

    def update(packet: Any) -> None:
        change(v1, code.add, code.add(code.load(mul0), packet))
        change(mul0, code.xor, low_times_high(v1, v0))
        change(v0, code.add, code.load(mul1))
        change(mul1, code.xor, low_times_high(v0, v1))
        change(v0, code.add, shuffled(code.load(v1), _ZIPPER))
        change(v1, code.add, shuffled(code.load(v0), _ZIPPER))

    code.store(_LANES(_MUL0), mul0)
    code.store(_LANES(_MUL1), mul1)
    code.store(code.xor(_LANES(_MUL0), _LANES(_KEY)), v0)
    code.store(code.xor(_LANES(_MUL1), shuffled(_LANES(_KEY), _SWAP_HALVES)), v1)
    code.store(_WORD(0), at)
    code.branch(loop := function.append_basic_block())
    code.position_at_end(loop)
    body, done = function.append_basic_block(), function.append_basic_block()
    code.cbranch(code.icmp_unsigned("<", code.load(at), count), body, done)
    code.position_at_end(body)
    update(code.load(code.gep(packets, [code.load(at)]), align=1))
    change(at, code.add, _WORD(1))
    code.branch(loop)

    code.position_at_end(done)
    with code.if_then(code.icmp_unsigned(">", rest, _WORD(0))):
        sizes = shuffled(code.insert_element(_LANES(0), rest, _INDEX(0)), [0] * 8)  # in each half of each lane
        change(v0, code.add, sizes)
        halves, by = code.bitcast(code.load(v1), _HALVES), code.bitcast(sizes, _HALVES)
        rotated = code.or_(code.shl(halves, by), code.lshr(halves, code.sub(_HALVES(32), by)))
        code.store(code.bitcast(rotated, _LANES), v1)
        update(code.load(tail, align=1))
    for _ in range(4):
        update(shuffled(code.load(v0), _PERMUTE))
    total = code.add(code.add(code.load(v0), code.load(v1)), code.add(code.load(mul0), code.load(mul1)))
    code.ret(code.extract_element(total, _INDEX(0)))
    return module


llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
_machine = llvm.Target.from_default_triple().create_target_machine(
    features=llvm.get_host_cpu_features().flatten(), jit=True
)
_engine = llvm.create_mcjit_compiler(llvm.parse_assembly(str(_program())), _machine)  # owns the code: keep it alive
_engine.finalize_object()
# This kind of call keeps the GIL, since taking that back costs more than most hashes do.
_signature = ctypes.PYFUNCTYPE(ctypes.c_uint64, ctypes.c_char_p, ctypes.c_uint64, ctypes.c_char_p, ctypes.c_uint64)
_compiled = _signature(_engine.get_function_address("hash"))
