"""A Numba type for one vector register, which LLVM maps to AVX2, AVX-512 or NEON.

Numba vectorizes simple loops by itself, but cannot be told to keep a tile of sums in registers.
Offsets count floats from the start of an array of any shape, and are not checked.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import config, extending, njit, types
from numba.core import cgutils, codegen
from numba.extending import models, overload, register_model

_TARGET_FEATURES = vars(config)["CPU_FEATURES"]  # None unless the user overrides the host's
if _TARGET_FEATURES is None:
    _TARGET_FEATURES = codegen.get_host_cpu_features()
LANES = 16 if "+avx512f" in _TARGET_FEATURES else 8

intrinsic: Any = extending.intrinsic  # its type stub wrongly requires the first parameter
# Helpers allocate nothing, and reference counting of their arguments would cost 10% of the time.
_NO_REFERENCE_COUNTING: dict[str, Any] = {"_nrt": False}
helper, inlined = njit(**_NO_REFERENCE_COUNTING), njit(forceinline=True, **_NO_REFERENCE_COUNTING)

_REGISTER = ir.VectorType(ir.FloatType(), LANES)
_INT = ir.IntType(32)


class Vector(types.Type):
    pass


vector = Vector(f"float32x{LANES}")
register_model(Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _REGISTER))


def _emit_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.gep(array.data, [values[1]])


def _emit_splat(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_REGISTER(None), number, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, LANES)(None))


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _emit_address(context, builder, signature, values)
        return builder.load(builder.bitcast(address, _REGISTER.as_pointer()), align=4)

    return vector(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _emit_address(context, builder, signature, values)
        builder.store(values[2], builder.bitcast(address, _REGISTER.as_pointer()), align=4)

    return types.void(array, types.intp, vector), emit


@intrinsic
def broadcast(_: Any, array: Any, offset: Any) -> Any:
    """Load one float of the array into every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit_splat(
            builder, builder.load(_emit_address(context, builder, signature, values))
        )

    return vector(array, types.intp), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start bringing a line into the second-level cache. Any offset is safe."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(
            _emit_address(context, builder, signature, values), cgutils.voidptr_t
        )
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(2), _INT(1)])

    return types.void(array, types.intp), emit


@intrinsic
def full(_: Any, number: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit_splat(builder, values[0])

    return vector(types.float32), emit


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """Return the lane-wise maximum. A NaN in `a` is propagated."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *values), values[1], values[0])

    return vector(vector, vector), emit


def _define_operator(function: Any, instruction: str) -> None:
    @intrinsic
    def lanewise(_: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            first = values[0] if a == vector else _emit_splat(builder, values[0])
            return getattr(builder, instruction)(first, values[1], flags=["contract"])

        return vector(vector if a == vector else types.float32, vector), emit

    overload(function)(lambda a, b: (lambda a, b: lanewise(a, b)) if b == vector else None)


for _function, _instruction in (
    (operator.add, "fadd"),
    (operator.sub, "fsub"),
    (operator.mul, "fmul"),
):
    _define_operator(_function, _instruction)


@intrinsic
def fetch_and_increment(_: Any, counter: Any) -> Any:
    """Add one to `counter[0]` atomically, and return its previous value."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(counter)(context, builder, values[0])
        return builder.atomic_rmw("add", array.data, ir.IntType(64)(1), "monotonic")

    return types.int64(counter), emit
