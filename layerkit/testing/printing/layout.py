"""Joins statements while lines stay short, and gives the variables that remain their names."""

import ast
import copy
import keyword
import re
from collections import Counter
from collections.abc import Callable

from layerkit.testing.printing.statements import Statements

_WIDTH = 88  # of a statement, which has two indents before it in a class
_RESERVED = {"self", "dy", "np", "len", "slice", *keyword.kwlist}


def laid_out(body: list[ast.stmt], statements: Statements) -> list[str]:
    """Return the lines of the method's body."""
    body = _inlined(body, statements)
    reads = {name for each in body for name in _variables(each, ast.Load)}
    names: dict[str, str] = {}
    for variable in (name for each in body for name in _variables(each, ast.Store)):
        if variable in reads and variable not in names:
            name = stem = statements.names[variable]
            count = 1
            while name in _RESERVED or name in names.values():
                name = f"{stem}_{(count := count + 1)}"
            names[variable] = name
    lines = [_shown(each, lambda variable: names.get(variable, "_")) for each in body]
    lines = [re.sub(r"(, _){2,} = ", ", *_ = ", line) for line in lines]
    is_idle = re.compile(r"[(_,*) ]+= (self\.forward_arrays\(\)|dy.*)").fullmatch
    return [part for line in lines if not is_idle(line) for part in _wrapped(line)]


def _wrapped(line: str) -> list[str]:
    """Move the arguments of a call that is too long to lines of their own."""
    call = getattr(ast.parse(line).body[0], "value", None)
    if len(line) <= _WIDTH + 4 or not isinstance(call, ast.Call):
        return [line]
    opening = line.encode()[: call.func.end_col_offset].decode() + "("
    parts = [f"{ast.get_source_segment(line, each)}," for each in (*call.args, *call.keywords)]
    if len(joined := " ".join(parts)) <= _WIDTH:
        parts = [joined.removesuffix(",")]
    return [opening, *(f"    {part}" for part in parts), ")"]


def _inlined(body: list[ast.stmt], statements: Statements) -> list[ast.stmt]:
    reads = Counter(name for each in body for name in _variables(each, ast.Load))
    waiting: dict[str, ast.Assign] = {}
    done: list[ast.stmt] = []
    for statement in body:
        for name in _variables(statement, ast.Load):
            if (source := waiting.get(name)) is None or reads[name] > 1:
                continue
            is_whole = getattr(getattr(statement, "value", None), "id", None) == name
            # Sublayers have to be called in order.
            if ".backward(" in ast.unparse(source):
                may_move = is_whole and source is done[-1]
            else:
                may_move = is_whole or name not in statements.worth_a_line
            joined = _Substitution(name, source.value).visit(copy.deepcopy(statement))
            fits = len(_shown(joined, statements.names.__getitem__)) <= _WIDTH
            if may_move and fits:
                statement = joined
                done.remove(source)
        done.append(statement)
        if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
            waiting[statement.targets[0].id] = statement
    return done


class _Substitution(ast.NodeTransformer):
    def __init__(self, name: str, value: ast.expr) -> None:
        self.name, self.value = name, value

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self.value if node.id == self.name else node


class _Idioms(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        match node:
            case ast.Call(
                ast.Attribute(attr="reshape" | "transpose"), [ast.Tuple([_, *_] as sizes)]
            ):
                node.args = sizes
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        self.generic_visit(node)
        if isinstance(target := node.targets[0], ast.List):
            node.targets = [ast.Tuple(target.elts, ast.Store())]
        elif isinstance(target, ast.Subscript):
            node.value = _unspread(node.value)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        self.generic_visit(node)
        node.value = _unspread(node.value)
        return node


def _unspread(values: ast.expr) -> ast.expr:
    """Writing to an array broadcasts by itself."""
    match values:
        case ast.Call(ast.Attribute(attr="broadcast_to"), [inner, _]):
            return inner
    return values


def _variables(tree: ast.AST, context: type) -> list[str]:
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    return [node.id for node in names if isinstance(node.ctx, context) and node.id[:2] == "_v"]


def _shown(statement: ast.stmt, name_of: Callable[[str], str]) -> str:
    text = ast.unparse(_Idioms().visit(copy.deepcopy(statement)))
    text = re.sub(r"\b_v\d+\b", lambda found: name_of(found[0]), text)
    text = re.sub(r"^(\w+), = ", r"(\1,) = ", text)
    return text if '"' in text else text.replace("'", '"')
