"""Loading and storing vectors at the ragged end of a loop, and copying tiles of a matrix."""

from __future__ import annotations

from shallows_numpy.compile.ir import BITS, Function, Value

_BYTES_AHEAD = 1024
_ROWS_AHEAD = 8


class Lanes:
    """The lanes of a vector that are in use, when so many elements are `left` to do."""

    def __init__(self, left: Value, count: int) -> None:
        self.code, self.count = left.code, count
        used = left.apply("smin", count).cast("trunc", "i32")
        self.mask = self.code.vector(range(count), "i32") < used.splat(count)
        self._all = left >= count  # Asking costs less than masking every vector does.
        self._alignment = self.code.constant(1, "i32")

    def load(self, pointer: Value, kind: str, ahead: Value | None = None) -> Value:
        """Load, and ask for what lies `ahead`: by default, further along the same row."""
        # The processor does not look far enough ahead on its own when a loop's body is long.
        prefetch(ahead or pointer.at(_BYTES_AHEAD, "i8"))
        whole, part = (
            lambda: pointer.load(kind, self.count),
            lambda: self.masked_load(pointer, kind),
        )
        return self.code.either(self._all, whole, part)

    def masked_load(self, pointer: Value, kind: str) -> Value:
        """Load with no branch. The lanes that are not in use are zero."""
        return self._read("load", pointer, kind)

    def gather(self, pointer: Value, stride: Value, kind: str) -> Value:
        offsets = stride.splat(self.count) * self.code.vector(range(self.count), "i64")
        return self._read("gather", pointer.at(offsets, kind), kind)

    def store(self, pointer: Value, value: Value) -> None:
        with self.code.when(self._all):
            pointer.store(value)
        with self.code.when(self._all ^ 1):
            self.masked_store(pointer, value)

    def masked_store(self, pointer: Value, value: Value) -> None:
        name = f"llvm.masked.store.{value.suffix}.p0"
        self.code.call(name, value, pointer, self._alignment, self.mask)

    def _read(self, verb: str, source: Value, kind: str) -> Value:
        zeros = self.code.constant(0, kind, self.count)
        name = f"llvm.masked.{verb}.{zeros.suffix}.{source.suffix}"
        return self.code.call(name, source, self._alignment, self.mask, zeros, like=zeros)


def prefetch(pointer: Value) -> None:
    """Ask for memory that will be needed soon. It is no fault if there is none at `pointer`."""
    reading, every_cache, data = (pointer.code.constant(flag, "i32") for flag in (0, 3, 1))
    pointer.code.call("llvm.prefetch.p0", pointer, reading, every_cache, data)


def print_copy(kind: str, vector_bits: int) -> Function:
    """Write ``copy(source, stride, target, stride, rows, columns)``."""
    code = Function("copy", "ptr", "i64", "ptr", "i64", "i64", "i64")
    source, source_stride, target, target_stride, rows, columns = code.parameters
    width = vector_bits // BITS[kind]
    with code.loop(rows) as row, code.loop(columns, width) as column:
        read = source.at(row * source_stride + column, kind)
        written = target.at(row * target_stride + column, kind)
        prefetch(written.at(target_stride * _ROWS_AHEAD, kind))
        used = Lanes(columns - column, width)
        used.store(written, used.load(read, kind, read.at(source_stride * _ROWS_AHEAD, kind)))
    return code


def print_turn(kind: str, vector_bits: int, ragged: int, *, inward: bool) -> Function:
    """Write ``turn(home, stride, scratch, pitch, length, vectors)``, which copies in or back out.

    Vectors are rows at home, and columns in scratch memory, which has room for whole registers.
    They go by squares, and then `ragged` elements are left of each.
    """
    code = Function("turn", "ptr", "i64", "ptr", "i64", "i64", "i64")
    home, stride, scratch, pitch, length, vectors = code.parameters
    width = vector_bits // BITS[kind]

    def turn(start: Value, count: int) -> None:
        used = Lanes(code.constant(count), width)
        with code.loop(vectors, width) as first:
            # Rows past the end stand in for the last one, whose true value is stored after them.
            corner, last = home.at(first * stride + start, kind), vectors - first - 1
            rows = [corner.at(last.apply("smin", i) * stride, kind) for i in range(width)]
            columns = [scratch.at((start + i) * pitch + first, kind) for i in range(count)]
            for row in rows:
                prefetch(row.at(4 * _BYTES_AHEAD, "i8"))  # About a tile.
            if inward:
                square = [used.masked_load(row, kind) for row in rows]
                for column, vector in zip(columns, _transposed(square), strict=False):
                    column.store(vector)
            else:
                square = [column.load(kind, width) for column in columns]
                square += [Value(code, kind, width, "poison")] * (width - count)
                for row, vector in zip(rows[::-1], _transposed(square)[::-1], strict=True):
                    used.masked_store(row, vector)

    whole = length - ragged
    with code.when(whole > 0), code.loop(whole, width) as start:
        turn(start, width)
    if ragged:
        turn(whole, ragged)
    return code


def _transposed(square: list[Value]) -> list[Value]:
    """Interleave the top half with the bottom, as many times as the width can be halved."""
    width = len(square)
    half = width // 2
    zipped = [lane + second for lane in range(width) for second in (0, width)]
    for _ in range(half.bit_length()):
        square = [
            top.shuffle(order, bottom)
            for top, bottom in zip(square[:half], square[half:], strict=True)
            for order in (zipped[:width], zipped[width:])
        ]
    return square
