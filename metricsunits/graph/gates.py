"""`Bool`: a truth value that gates can share."""

import operator
from collections.abc import Callable
from typing import Self

from metricsunits.errors import GraphError


class Bool:
    """A mutable truth value. `flag <<= value` sets it in place; `~ & | ^` give expressions that stay live."""

    def __init__(self, value: object = False) -> None:
        self._value = bool(value)

    def __bool__(self) -> bool:
        return self._value

    def __repr__(self) -> str:
        return f"Bool({bool(self)})"

    def __ilshift__(self, value: object) -> Self:
        self._value = bool(value)
        return self

    def __invert__(self) -> "Bool":
        return _Expression(operator.not_, self)

    def __and__(self, other: object) -> "Bool":
        return _Expression(operator.and_, self, other)

    def __or__(self, other: object) -> "Bool":
        return _Expression(operator.or_, self, other)

    def __xor__(self, other: object) -> "Bool":
        return _Expression(operator.xor, self, other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__


class _Expression(Bool):
    def __init__(self, operation: Callable[..., bool], *operands: object) -> None:
        self._operation = operation
        self._operands = [each if isinstance(each, Bool) else Bool(each) for each in operands]

    def __bool__(self) -> bool:
        return self._operation(*map(bool, self._operands))

    def __ilshift__(self, value: object) -> Self:
        raise GraphError("an expression of Bools cannot be set; set one of the Bools in it")
