"""Checks the rules of FTL's Rust style that Clippy has no lint for.

Usage: style.py FILE...
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

import tree_sitter_rust
from tree_sitter import Language, Node, Parser

# Each part of src/flow may import only those before it.
FLOW_ORDER = [
    "failure", "interrupt", "detach", "context", "exec", "supervisor", "cloud", "access", "workspace",
    "records", "advice", "patch", "storage", "ci", "task", "background", "plan", "admin",
]
TYPES = {"struct_item", "enum_item", "trait_item", "type_item"}
# A method can follow any of these with no brackets around it.
RECEIVERS = {
    "array_expression", "await_expression", "call_expression", "field_expression", "identifier",
    "index_expression", "macro_invocation", "self", "try_expression",
}


def descendants(node: Node) -> Iterator[Node]:
    waiting = [node]
    while waiting:
        node = waiting.pop()
        yield node
        waiting.extend(reversed(node.children))


def text_of(node: Node | None) -> str:
    return (node.text or b"").decode() if node else ""


def kind_of(node: Node, field: str) -> str | None:
    child = node.child_by_field_name(field)
    return child.type if child else None


def is_packed_binding(node: Node) -> bool:
    """Whether it has the form `let (a, b) = (x, y);`. With an `else`, the tuple is one condition."""
    sides = kind_of(node, "pattern"), kind_of(node, "value"), kind_of(node, "alternative")
    return node.type == "let_declaration" and sides == ("tuple_pattern", "tuple_expression", None)


def has_needless_brackets(node: Node) -> bool:
    """Whether it has the form `(self.x).push(y)`."""
    receiver = node.child_by_field_name("value") if node.type == "field_expression" else None
    return bool(
        receiver and receiver.type == "parenthesized_expression" and receiver.named_children[0].type in RECEIVERS
    )


def is_undocumented_type(node: Node) -> bool:
    if node.type not in TYPES or text_of(node.children[0]) != "pub":
        return False
    before = node.prev_sibling
    while before and before.type == "attribute_item":
        before = before.prev_sibling
    return not text_of(before).startswith("///")


def later_parts_of_flow(path: Path, node: Node) -> list[str]:
    """The parts of src/flow that this path or import names, and that the file may not use."""
    is_outermost_path = node.type == "scoped_identifier" and node.parent and not node.parent.type.startswith("scoped")
    if path.parts[:2] != ("src", "flow") or not (node.type == "use_declaration" or is_outermost_path):
        return []
    own = Path(path.parts[2]).stem
    if own == "mod":
        return []
    depth = len(path.parts) - (3 if path.name == "mod.rs" else 2)
    to_flow = "(?:flow::|" + "super::" * depth + ")"
    named = re.findall(to_flow + r"(\w+|\{[^;]*)", text_of(node))
    words = re.findall(r"(?<![:\w])\w+", " ".join(named))
    return [word for word in words if word in FLOW_ORDER[FLOW_ORDER.index(own) + 1 :]]


def problems_of(path: Path, node: Node) -> Iterator[str]:
    is_test = any(part in ("tests", "tests.rs") for part in path.parts)
    if is_packed_binding(node):
        yield "give each binding a `let` of its own"
    if has_needless_brackets(node):
        yield "remove the needless brackets"
    if not is_test and is_undocumented_type(node):
        yield "give this public type a doc comment"
    for part in later_parts_of_flow(path, node):
        yield f"`flow::{part}` comes later in FLOW_ORDER, so this file may not use it"


def main() -> int:
    parser = Parser(Language(tree_sitter_rust.language()))
    found = 0
    for path in map(Path, sys.argv[1:]):
        tree = parser.parse(path.read_bytes())
        for node in descendants(tree.root_node):
            for problem in problems_of(path, node):
                print(f"{path}:{node.start_point[0] + 1}: {problem}")
                found += 1
    return int(found > 0)


if __name__ == "__main__":
    sys.exit(main())
