"""Rewrites a module's syntax tree, so that what has changed in meaning goes through `runtime`."""

from __future__ import annotations

import ast
from typing import TypeVar

from .changed import CHANGED_FUNCTIONS
from .removed import REMOVED, REMOVED_ATTRIBUTES, REMOVED_MODULES

Node = TypeVar("Node", bound=ast.AST)

_RUNTIME = "__remx__"
_OPERATORS: dict[type[ast.operator], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
}
# A module with none of these keeps its arithmetic, and so the full speed of its loops.
_SIGNS_OF_ARRAYS = (b"numpy", b"mxnet", b"gluon", b"asscalar", b" mx", b" np")
_MATH_OF_SEQUENCES = ("dist", "fsum", "prod", "sumprod")
_SEQUENCES = (ast.List, ast.ListComp, ast.Tuple, ast.JoinedStr)


def rewrite(module: ast.Module, source: bytes) -> ast.Module:
    # Numba compiles a function from its bytecode, where it would know none of our calls.
    if b"numba" in source:
        rewriter = _RemovedNames()
    else:
        rewriter = _Arithmetic() if any(sign in source for sign in _SIGNS_OF_ARRAYS) else _Calls()
    rewriter.visit(module)
    if rewriter.needs_runtime:
        start = int(ast.get_docstring(module, clean=False) is not None)
        while getattr(module.body[start], "module", None) == "__future__":
            start += 1
        import_runtime = _statement(f"import remx.shims.runtime as {_RUNTIME}", module.body[start])
        module.body.insert(start, import_runtime)
    return module


def _at(place: ast.AST, node: Node) -> Node:
    return ast.copy_location(node, place)


def _statement(code: str, place: ast.AST) -> ast.stmt:
    [statement] = ast.parse(code).body
    for node in ast.walk(statement):
        _at(place, node)
    return statement


class _RemovedNames(ast.NodeTransformer):
    """Changes only code that could otherwise fail for want of a name."""

    needs_runtime = False

    def runtime(self, name: str, place: ast.AST) -> ast.expr:
        self.needs_runtime = True
        return _at(
            place, ast.Attribute(_at(place, ast.Name(_RUNTIME, ast.Load())), name, ast.Load())
        )

    def call(self, name: str, place: ast.AST, *arguments: ast.expr | str) -> ast.expr:
        nodes = [_at(place, ast.Constant(a)) if isinstance(a, str) else a for a in arguments]
        return _at(place, ast.Call(self.runtime(name, place), nodes, []))

    def unchanged(self, node: ast.AST) -> ast.AST:
        return node

    # A pattern may hold no call. The other two are most of any tree.
    visit_MatchValue = visit_MatchClass = visit_MatchMapping = unchanged
    visit_Constant = visit_Name = unchanged

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        node.value = self.visit(node.value)
        if node.attr in REMOVED_ATTRIBUTES and isinstance(node.ctx, ast.Load):
            return self.call("attribute", node, node.value, node.attr)
        return node

    def or_else(self, statement: ast.stmt, name: str, value: str) -> ast.stmt:
        self.needs_runtime = True
        attempt = _statement(f"try: pass\nexcept ImportError: {name} = {value}", statement)
        assert isinstance(attempt, ast.Try)
        attempt.body = [statement]
        return attempt

    def visit_Import(self, node: ast.Import) -> list[ast.stmt]:
        statements: list[ast.stmt] = []
        for alias in node.names:
            statement: ast.stmt = _at(node, ast.Import([alias]))
            if alias.name in REMOVED_MODULES:
                bound = alias.name if alias.asname else alias.name.partition(".")[0]
                stand_in = f"{_RUNTIME}.stand_in({bound!r})"
                statement = self.or_else(statement, alias.asname or bound, stand_in)
            statements.append(statement)
        return statements

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        if node.level or node.module not in REMOVED:
            return [node]
        statements: list[ast.stmt] = []
        for alias in node.names:
            statement: ast.stmt = _at(node, ast.ImportFrom(node.module, [alias], 0))
            name, module = alias.asname or alias.name, f"{node.module}.{alias.name}"
            old = f"{_RUNTIME}.removed({node.module!r}, {alias.name!r})"
            if module == "numpy.*":
                self.needs_runtime = True
                statement = _statement(f"globals().update({_RUNTIME}.everything())", node)
            elif module in REMOVED_MODULES:
                statement = self.or_else(statement, name, f"{_RUNTIME}.stand_in({module!r})")
            elif alias.name in REMOVED[node.module]:
                statement = self.or_else(statement, name, old)
                if node.module == "distutils.version":
                    # Where it still imports, it is setuptools' copy, which is slow and warns.
                    statement = _statement(f"{name} = {old}", node)
            statements.append(statement)
        return statements


class _Calls(_RemovedNames):
    """Also changes the calls that now refuse what they once took."""

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        callee = node.func
        if isinstance(callee, ast.Attribute) and callee.attr in CHANGED_FUNCTIONS:
            if isinstance(callee.value, (ast.Name, ast.Attribute)):
                node.func = self.call("function", callee, callee.value, callee.attr)
        elif isinstance(callee, ast.Attribute) and getattr(callee.value, "id", None) == "math":
            if callee.attr not in _MATH_OF_SEQUENCES:
                node.args = [self.as_number(argument) for argument in node.args]
        elif isinstance(callee, ast.Name) and not node.keywords:
            if any(isinstance(argument, ast.Starred) for argument in node.args):
                return node
            if callee.id == "getattr" and len(node.args) == 2:
                node.func = self.runtime("attribute", callee)
            elif callee.id in ("float", "int") and len(node.args) == 1:
                node.args = [self.as_number(node.args[0])]
        return node

    def as_number(self, node: ast.expr) -> ast.expr:
        is_exempt = isinstance(node, ast.Starred) or _is_python_value(node)
        return node if is_exempt else self.call("number", node, node)


class _Arithmetic(_Calls):
    """Also changes arithmetic and stores. Each keeps its order of evaluation."""

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        target, is_plain = node.targets[0], _is_python_value(node.value)
        self.generic_visit(node)
        if len(node.targets) == 1 and isinstance(target, ast.Subscript) and not is_plain:
            if isinstance(target.value, (ast.Name, ast.Attribute)):
                if owner := self.second_look(target.value):
                    node.value = self.call("storable", node, node.value, owner)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        value, node.target = node.value, self.visit(node.target)
        is_numeric = type(node.op) in _OPERATORS and not _is_sequence(value)
        if is_numeric and (target := self.second_look(node.target)):
            adjusted = self.call("right_operand", node, target, self.arithmetic(value))
            node.value = self.unless_plain([target, *_leaves(value)], value, adjusted)
        else:
            node.value = self.visit(value)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        if _is_python_value(node):
            return self.generic_visit(node)  # type: ignore[return-value]
        return self.unless_plain(_leaves(node), node, self.arithmetic(node))

    def arithmetic(self, node: ast.expr) -> ast.expr:
        """Leaves `node` as it was if it is only names and numbers, for `unless_plain`."""
        if not isinstance(node, ast.BinOp):
            return self.visit(node)  # type: ignore[no-any-return]
        is_format = isinstance(node.op, ast.Mod)
        is_exempt = _is_python_value(node) or type(node.op) not in _OPERATORS
        is_exempt |= not is_format and (_is_sequence(node.left) or _is_sequence(node.right))
        left, right = self.arithmetic(node.left), self.arithmetic(node.right)
        if is_exempt:
            return _at(node, ast.BinOp(left, node.op, right))
        operands = _at(node, ast.Starred(self.call("operands", node, left, right), ast.Load()))
        return self.call(_OPERATORS[type(node.op)], node, operands)

    def unless_plain(self, leaves: list[ast.expr], plain: ast.expr, other: ast.expr) -> ast.expr:
        """Spares a loop over Python's own numbers the cost of a call."""
        if not all(isinstance(leaf, (ast.Name, ast.Constant)) for leaf in leaves):
            return other
        tests: list[ast.expr] = []
        for name in {leaf.id: leaf for leaf in leaves if isinstance(leaf, ast.Name)}.values():
            kind = _at(name, ast.Attribute(name, "__class__", ast.Load()))
            tests.append(_at(name, ast.Compare(kind, [ast.In()], [self.runtime("PLAIN", name)])))
        test = tests[0] if len(tests) == 1 else _at(plain, ast.BoolOp(ast.And(), tests))
        return _at(plain, ast.IfExp(test, plain, other))

    def second_look(self, node: ast.expr) -> ast.expr | None:
        """An expression that reads a target again, if it has no call that would run twice."""
        if isinstance(node, ast.Constant):
            return node
        if isinstance(node, ast.Name):
            return _at(node, ast.Name(node.id, ast.Load()))
        if isinstance(node, ast.Attribute) and not _has_subscript(node.value):
            owner = self.second_look(node.value)
            return owner and _at(node, ast.Attribute(owner, node.attr, ast.Load()))
        if isinstance(node, ast.Subscript):
            owner, key = self.second_look(node.value), self.second_look(node.slice)
            if owner and key and not _has_subscript(node.slice):
                return self.call("peek", node, owner, key)
        return None


def _has_subscript(node: ast.expr) -> bool:
    return any(isinstance(part, ast.Subscript) for part in ast.walk(node))


def _leaves(node: ast.expr) -> list[ast.expr]:
    return _leaves(node.left) + _leaves(node.right) if isinstance(node, ast.BinOp) else [node]


def _is_sequence(node: ast.expr) -> bool:
    is_text = isinstance(node, ast.Constant) and isinstance(node.value, (str, bytes))
    return is_text or isinstance(node, _SEQUENCES)


def _is_python_value(node: ast.expr) -> bool:
    """True if the expression cannot give one of NumPy's values."""
    if isinstance(node, ast.BinOp):
        return _is_python_value(node.left) and _is_python_value(node.right)
    if isinstance(node, ast.UnaryOp):
        return _is_python_value(node.operand)
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name) and node.func.id in ("len", "int", "float")
    return isinstance(node, ast.Constant)
