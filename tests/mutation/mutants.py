"""The small faults that are planted in a module, one at a time."""

import ast
from collections import Counter
from copy import copy
from dataclasses import dataclass

_OTHER_OPERATOR = {
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.In: ast.NotIn,
    ast.NotIn: ast.In,
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Div,
    ast.Div: ast.Mult,
    ast.FloorDiv: ast.Mult,
    ast.Mod: ast.FloorDiv,
    ast.Pow: ast.Mult,
}
_OTHER_FUNCTION = {"min": "max", "max": "min", "any": "all", "all": "any"}
_WIDEST = 70


@dataclass
class Mutant:
    # Has no line number, so it stays the same when code moves.
    name: str
    # The innermost statement that it changes.
    statement: ast.stmt
    # The outermost function whose body it changes. None if it takes effect on import.
    function: ast.FunctionDef | None
    old: ast.AST
    new: ast.AST

    def planted_in(self, tree):
        """Changes `tree`, of which `old` is a part."""
        mutant = self

        class Planter(ast.NodeTransformer):
            def visit(self, node):
                if node is mutant.old:
                    return ast.copy_location(mutant.new, node)
                return self.generic_visit(node)

        return ast.fix_missing_locations(Planter().visit(tree))


def mutants_of(tree, without=()):
    """`without` names the functions and classes to leave alone."""
    found = [mutant for node in tree.body for mutant in _below(node, tree, None, None, "", without)]
    seen = Counter()
    for mutant in found:
        seen[mutant.name] += 1
        if seen[mutant.name] > 1:
            mutant.name += f" #{seen[mutant.name]}"
    return found


def _below(node, parent, statement, function, scope, without):
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        scope = f"{scope}.{node.name}".lstrip(".")
    elif not scope and isinstance(node, ast.Assign | ast.AnnAssign):
        scope = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
    # What is inside an f-string is wording, and so is any other text.
    if scope in without or isinstance(node, ast.JoinedStr):
        return
    statement = node if isinstance(node, ast.stmt) else statement
    for new, change in _changes(node, parent) if scope else ():
        yield Mutant(f"{scope}: {change}", statement, function, node, new)
    for field, value in ast.iter_fields(node):
        is_declaration = isinstance(node, ast.ClassDef) and field != "body"
        if is_declaration or field in ("annotation", "returns", "decorator_list"):
            continue
        is_body = field == "body" and isinstance(node, ast.FunctionDef)
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST):
                inside = function or (node if is_body else None)
                yield from _below(child, node, statement, inside, scope, without)


def _changes(node, parent):
    """Each node to put in this one's place, with the change in words."""
    is_test = isinstance(parent, ast.If | ast.IfExp) and node is parent.test
    is_filter = isinstance(parent, ast.comprehension) and node in parent.ifs
    if is_test or is_filter or (isinstance(parent, ast.match_case) and node is parent.guard):
        yield ast.Constant(True), f"always {_text(node)}"
        yield ast.Constant(False), f"never {_text(node)}"
    match node:
        case ast.BoolOp(values=parts):
            for part in parts:
                rest = [other for other in parts if other is not part]
                new = _with(node, values=rest) if len(rest) > 1 else rest[0]
                yield new, f"without {type(node.op).__name__.lower()} {_text(part)}"
        case ast.Tuple(elts=parts) | ast.Set(elts=parts) if _is_table(node, parent):
            for part in parts:
                rest = [other for other in parts if other is not part]
                yield _with(node, elts=rest), f"without {_text(part)} in {_text(node)}"
        case ast.Dict(keys=keys, values=values):
            for at, key in enumerate(keys):
                rest = {
                    "keys": keys[:at] + keys[at + 1 :],
                    "values": values[:at] + values[at + 1 :],
                }
                yield _with(node, **rest), f"without the key {_text(key or values[at])}"
        case ast.Constant(value=bool(value)):
            yield ast.Constant(not value), f"{not value} for {value} in {_text(parent)}"
        case ast.Constant(value=int(value) | float(value)):
            yield ast.Constant(value + 1), f"{value + 1} for {value} in {_text(parent)}"
        case ast.Expr(value=ast.Call() | ast.Yield() | ast.YieldFrom()) | ast.AugAssign():
            yield ast.Pass(), f"without {_text(node)}"
        case ast.Assign(targets=[ast.Subscript() | ast.Attribute()]):
            yield ast.Pass(), f"without {_text(node)}"
        case ast.Continue():
            yield ast.Break(), "break for continue"
        case ast.Break():
            yield ast.Continue(), "continue for break"
    for new in _variants(node):
        yield new, f"{_text(node)} -> {_text(new)}"


def _variants(node):
    match node:
        case ast.Compare(ops=ops):
            for at, op in enumerate(ops):
                yield _with(node, ops=[*ops[:at], _OTHER_OPERATOR[type(op)](), *ops[at + 1 :]])
        case ast.BinOp(op=op) | ast.AugAssign(op=op) if type(op) in _OTHER_OPERATOR:
            yield _with(node, op=_OTHER_OPERATOR[type(op)]())
        case ast.UnaryOp(op=ast.Not() | ast.USub(), operand=operand):
            yield operand
        case ast.Call(func=ast.Name(id=name)) if name in _OTHER_FUNCTION:
            yield _with(node, func=ast.Name(_OTHER_FUNCTION[name], ast.Load()))
        case ast.Call(func=ast.Name(id="reversed" | "sorted")):
            yield _with(node, func=ast.Name("list", ast.Load()), keywords=[])
        case ast.Call(func=ast.Name(id="abs"), args=[argument]):
            yield argument


def _is_table(node, parent):
    """Cases that are listed, as opposed to a record, from which a part cannot be missing."""
    is_named = isinstance(parent, ast.Assign | ast.AnnAssign) and parent.col_offset == 0
    if isinstance(parent, ast.Assign) and isinstance(parent.targets[0], ast.Tuple):
        return False
    is_searched = isinstance(parent, ast.Compare) and isinstance(parent.ops[0], ast.In | ast.NotIn)
    is_nested = isinstance(parent, ast.Tuple) and all(
        isinstance(e, ast.Constant) for e in node.elts
    )
    is_read = not isinstance(getattr(node, "ctx", None), ast.Store)
    return is_read and (is_named or is_nested or (is_searched and node is not parent.left))


def _with(node, **fields):
    changed = copy(node)
    vars(changed).update(fields)
    return changed


def _text(node):
    """Its start and its end, without the double quotes that a key in TOML would have to escape."""
    text = " ".join(ast.unparse(node).replace('"', "'").replace("\\", "").split())
    return text if len(text) <= _WIDEST else f"{text[: _WIDEST // 2]} … {text[-_WIDEST // 2 :]}"
