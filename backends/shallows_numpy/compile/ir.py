"""Just enough to write LLVM's language as arithmetic.

What is written here goes straight to instruction selection, with no optimising pass. That, and
plain text in place of ``llvmlite.ir``, keeps a compilation to milliseconds.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import TypeAlias

FLOATS = ("float", "double")
BITS = {"i1": 1, "i8": 8, "i32": 32, "i64": 64, "float": 32, "double": 64}

Operand: TypeAlias = "Value | float"


def _operator(on_floats: str, on_integers: str) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        op = on_floats if self.kind in FLOATS else on_integers
        kind = "i1" if "cmp" in op else self.kind
        return self.code.emit(kind, self.lanes, f"{op} {self}, {self.like(other).name}")

    return method


@dataclass(eq=False)
class Value:
    """A scalar, or a vector of `lanes` of them. Its operators write instructions to `code`."""

    code: Function
    kind: str
    lanes: int
    name: str

    __add__, __sub__ = _operator("fadd", "add"), _operator("fsub", "sub")
    __mul__, __truediv__ = _operator("fmul", "mul"), _operator("fdiv", "sdiv")
    __and__, __or__, __xor__ = _operator("", "and"), _operator("", "or"), _operator("", "xor")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "ashr")
    __lt__, __le__ = _operator("fcmp olt", "icmp slt"), _operator("fcmp ole", "icmp sle")
    __gt__, __ge__ = _operator("fcmp ogt", "icmp sgt"), _operator("fcmp oge", "icmp sge")
    equals, differs = _operator("fcmp oeq", "icmp eq"), _operator("fcmp une", "icmp ne")

    def __neg__(self) -> Value:
        return self.code.emit(self.kind, self.lanes, f"fneg {self}")

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def type(self) -> str:
        return _type(self.kind, self.lanes)

    @property
    def suffix(self) -> str:
        """How the name of an intrinsic spells this type."""
        element = {"float": "f32", "double": "f64", "ptr": "p0"}.get(self.kind, self.kind)
        return f"v{self.lanes}{element}" if self.lanes else element

    def like(self, other: Operand) -> Value:
        """Make a number a constant of this type."""
        if isinstance(other, Value):
            return other
        return self.code.constant(other, self.kind, self.lanes)

    def apply(self, intrinsic: str, *others: Operand) -> Value:
        """Call an intrinsic whose arguments and result all have this type."""
        name = f"llvm.{intrinsic}.{self.suffix}"
        return self.code.call(name, self, *map(self.like, others), like=self)

    def fma(self, factor: Operand, term: Operand) -> Value:
        """Multiply and add, with one rounding where the processor can."""
        return self.apply("fmuladd", factor, term)

    def cast(self, op: str, kind: str) -> Value:
        if kind == self.kind:
            return self
        return self.code.emit(kind, self.lanes, f"{op} {self} to {_type(kind, self.lanes)}")

    def select(self, if_true: Operand, if_false: Operand) -> Value:
        model = if_true if isinstance(if_true, Value) else if_false
        assert isinstance(model, Value)
        choice = f"select {self}, {model.like(if_true)}, {model.like(if_false)}"
        return self.code.emit(model.kind, model.lanes, choice)

    def splat(self, lanes: int) -> Value:
        first = f"insertelement {_type(self.kind, lanes)} poison, {self}, i32 0"
        return self.code.emit(self.kind, lanes, first).shuffle([0] * lanes)

    def shuffle(self, order: Sequence[int], other: Value | None = None) -> Value:
        """Pick lanes by number; those of `other` follow this vector's."""
        picks = self.code.vector(order, "i32")
        return self.code.emit(
            self.kind, len(order), f"shufflevector {self}, {other or self}, {picks}"
        )

    def lane(self, index: Value | int) -> Value:
        return self.code.emit(self.kind, 0, f"extractelement {self}, {self._word(index)}")

    def at(self, index: Value | int, kind: str = "i64") -> Value:
        """Move this pointer on by `index` elements; a vector of them gives a vector of pointers."""
        step = self._word(index)
        return self.code.emit("ptr", step.lanes, f"getelementptr {kind}, {self}, {step}")

    def load(self, kind: str = "i64", lanes: int = 0) -> Value:
        return self.code.emit(kind, lanes, f"load {_type(kind, lanes)}, {self}, align 1")

    def store(self, value: Value) -> None:
        self.code.lines.append(f"store {value}, {self}, align 1")

    def observe(self) -> Value:
        """Load a word that other threads write, and see all that they wrote before it."""
        return self.code.emit("i64", 0, f"load atomic i64, {self} acquire, align 8")

    def publish(self, word: Value | int) -> None:
        """Store a word for other threads to `observe`."""
        self.code.lines.append(f"store atomic {self._word(word)}, {self} release, align 8")

    def increment(self) -> None:
        self.code.emit("i64", 0, f"atomicrmw add {self}, i64 1 release")

    def swap(self, old: Value | int, new: Value | int) -> Value:
        """Store a word if the one there is `old`, all at once. Return whether it was."""
        words = f"{self._word(old)}, {self._word(new)}"
        pair = self.code.emit("{i64, i1}", 0, f"cmpxchg {self}, {words} acquire monotonic")
        return self.code.emit("i1", 0, f"extractvalue {pair}, 1")

    def _word(self, word: Value | int) -> Value:
        return self.code.constant(word) if isinstance(word, int) else word


class Function:
    """A function that is being written. It returns nothing."""

    def __init__(self, name: str, *parameters: str) -> None:
        self.name = name
        self.parameters = [Value(self, kind, 0, f"%p{i}") for i, kind in enumerate(parameters)]
        self.lines: list[str] = []
        self.callees: list[object] = []
        """What must be kept alive for the addresses in this function to stay valid."""
        self.addresses: dict[str, int] = {}
        """The variables to set once the code is loaded. Its text is the same in every process."""
        self._declarations: set[str] = set()
        self._numbers = count()
        self._block = "entry"

    def __str__(self) -> str:
        head = f"define void @{self.name}({', '.join(map(str, self.parameters))}) nounwind"
        body = [f'{head} "min-legal-vector-width"="512" {{', "entry:", *self.lines, "ret void }"]
        return "\n".join([*sorted(self._declarations), *body])

    def emit(self, kind: str, lanes: int, instruction: str) -> Value:
        value = Value(self, kind, lanes, f"%v{next(self._numbers)}")
        self.lines.append(f"{value.name} = {instruction}")
        return value

    def constant(self, number: float, kind: str = "i64", lanes: int = 0) -> Value:
        if kind == "float":
            (number,) = struct.unpack("f", struct.pack("f", number))
        text = f"0x{struct.pack('>d', number).hex()}" if kind in FLOATS else str(int(number))
        return Value(self, kind, lanes, f"splat ({kind} {text})" if lanes else text)

    def vector(self, numbers: Sequence[int], kind: str) -> Value:
        return Value(self, kind, len(numbers), f"<{', '.join(f'{kind} {n}' for n in numbers)}>")

    def address(self, number: int) -> Value:
        """Return a pointer to something in this process."""
        name = f"address{len(self.addresses)}"
        self.addresses[name] = number
        self._declarations.add(f"@{name} = dso_local global ptr null")
        return Value(self, "ptr", 0, f"@{name}").load("ptr")

    def stack(self, words: Value | int) -> Value:
        count = self.constant(words) if isinstance(words, int) else words
        return self.emit("ptr", 0, f"alloca i64, {count}")

    def call(self, function: Value | str, *arguments: Value, like: Value | None = None) -> Value:
        """Call by address, or by name into LLVM or the C library. `like` has the result's type."""
        result = like.type if like else "void"
        name = function.name if isinstance(function, Value) else f"@{function}"
        if isinstance(function, str):
            self._declarations.add(
                f"declare {result} {name}({', '.join(a.type for a in arguments)})"
            )
        call = f"call {result} {name}({', '.join(map(str, arguments))})"
        if like:
            return self.emit(like.kind, like.lanes, call)
        self.lines.append(call)
        return Value(self, "void", 0, "")

    @contextmanager
    def loop(
        self, stop: Operand, step: Operand = 1, carried: list[Value] | None = None
    ) -> Iterator[Value]:
        """Count from 0 up to `stop`, at least once. The body may replace the items of `carried`."""
        carried = [] if carried is None else carried
        before, head = self._block, self._label()
        self.lines.append(f"br label %{head}")
        self._start(head)
        first, initial = len(self.lines), [self.constant(0), *carried]
        phis = [self.emit(value.kind, value.lanes, "phi") for value in initial]
        index, *carried[:] = phis
        yield index
        following, after = index + step, self._label()
        for i, (start, again) in enumerate(zip(initial, [following, *carried], strict=True)):
            sources = f"[{start.name}, %{before}], [{again.name}, %{self._block}]"
            self.lines[first + i] += f" {start.type} {sources}"
        self.lines.append(f"br {following < stop}, label %{head}, label %{after}")
        self._start(after)

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Value], None]]:
        """Loop for ever. Yields a function that leaves the loop if a condition holds."""
        head, after = self._label(), self._label()

        def leave_if(condition: Value) -> None:
            stay = self._label()
            self.lines.append(f"br {condition}, label %{after}, label %{stay}")
            self._start(stay)

        self.lines.append(f"br label %{head}")
        self._start(head)
        yield leave_if
        self.lines.append(f"br label %{head}")
        self._start(after)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        body, after = self._label(), self._label()
        self.lines.append(f"br {condition}, label %{body}, label %{after}")
        self._start(body)
        yield
        self.lines.append(f"br label %{after}")
        self._start(after)

    def either(self, condition: Value, *branches: Callable[[], Value]) -> Value:
        """Return the value of the first of two branches if `condition` holds, else the second's."""
        labels, join = [self._label(), self._label()], self._label()
        self.lines.append(f"br {condition}, label %{labels[0]}, label %{labels[1]}")
        sources = []
        for label, branch in zip(labels, branches, strict=True):
            self._start(label)
            value = branch()
            sources.append(f"[{value.name}, %{self._block}]")
            self.lines.append(f"br label %{join}")
        self._start(join)
        return self.emit(value.kind, value.lanes, f"phi {value.type} {', '.join(sources)}")

    def _label(self) -> str:
        return f"b{next(self._numbers)}"

    def _start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self._block = label


def _type(kind: str, lanes: int) -> str:
    return f"<{lanes} x {kind}>" if lanes else kind
