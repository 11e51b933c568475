"""Pyomo expressions that are quick to evaluate. Only `to_pyomo` imports this, as it needs Pyomo."""

from __future__ import annotations

from typing import Any

from pyomo.core.base.expression import ExpressionData, IndexedExpression
from pyomo.core.expr.visitor import ExpressionValueVisitor
from pyomo.environ import value


class _Evaluation(ExpressionValueVisitor):
    """Works each step out once. Pyomo's own does so for every path through the layers."""

    def __init__(self) -> None:
        self._known: dict[int, Any] = {}

    def visit(self, node: Any, values: list[Any]) -> Any:
        return self._known.setdefault(id(node), node._apply_operation(values))

    def visiting_potential_leaf(self, node: Any) -> tuple[bool, Any]:
        if id(node) in self._known:
            return True, self._known[id(node)]
        if isinstance(node, int | float) or not node.is_expression_type():
            return True, value(node)
        return False, None


class Output(ExpressionData):
    __slots__ = ()

    def __call__(self, exception: Any = True) -> Any:
        try:
            return _Evaluation().dfs_postorder_stack(self.expr)
        except (ArithmeticError, ValueError):
            if exception:
                raise
            return None


class Outputs(IndexedExpression):
    _ComponentDataClass = Output
