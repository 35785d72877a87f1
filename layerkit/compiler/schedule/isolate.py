"""Says which values need a buffer of their own, before operations are gathered into kernels."""

from collections import Counter

from layerkit.compiler.schedule.joins import before_spreading, pieces_that_fill, unshared
from layerkit.program.program import Node, Program, in_order, rewrite


def _copy(node: Node) -> Node:
    return Node("copy", (node,), node.shape, node.dtype)


def parts_of(patch: Node) -> list[Node]:
    return [arg.args[0] if arg.op == "view" else arg for arg in patch.args[1:]]


def isolate(program: Program) -> tuple[dict[Node, Node], list[Node]]:
    """Add a copy wherever a value needs a buffer of its own.

    Returns each changed input's value, and the writes at computed places that follow in place.
    """
    changed = {o: n for o, n in zip(program.inputs, program.updates, strict=True) if o is not n}
    patches = {old: new for old, new in changed.items() if new.op == "update" and new.args[2:]}
    changed |= {old: new.args[0] for old, new in patches.items()}
    changed = {old: new for old, new in changed.items() if old is not new}
    parts = list(dict.fromkeys(part for patch in patches.values() for part in parts_of(patch)))
    roots = before_spreading(unshared([*changed.values(), *parts]))
    nodes = in_order(roots)
    read = Counter(arg for node in nodes for arg in (*node.args, node.later))
    uses = read + Counter(roots)
    filling = {piece for node in nodes for piece in pieces_that_fill(node, uses)}

    def separate(old: Node, args: list[Node]) -> Node:
        continues = old.op == "update" and old.args[0].op == "update" and uses[old.args[0]] == 1
        if old in filling:
            base = args[0] if continues else Node("empty", (), old.shape, old.dtype)
            put = old.detail._replace(accumulate=False)
            return Node("update", (base, args[1]), old.shape, old.dtype, put)
        if old.op in ("update", "reshape") and not continues and args[0].op != "empty":
            args[0] = _copy(args[0])
        return old.with_args(args) if args else old

    updates: dict[Node, Node] = {}
    taken, roots = set[Node](), rewrite(roots, separate)
    for old, new in zip(changed, roots, strict=False):
        if old not in read and len(old.shape) > 1:
            # A result for the caller. It is computed in the best layout and then copied out.
            new = Node("export", (new,), new.shape, new.dtype)
        elif not (new.is_elementwise or new.op == "gather") or new in taken:
            new = _copy(new)
        updates[old] = new
        taken.add(new)
    # A patch runs last, when inputs no longer hold what they did.
    kept = {
        old: _copy(new) if new in taken or new.op in ("input", "view", "reshape") else new
        for old, new in zip(parts, roots[len(changed) :], strict=True)
    }

    def safe(arg: Node) -> Node:
        return arg.with_args([kept[arg.args[0]]]) if arg.op == "view" else kept[arg]

    return updates, [p.with_args([old, *map(safe, p.args[1:])]) for old, p in patches.items()]
