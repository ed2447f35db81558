"""A workflow's graph as plain values: what `graph/` knows, and what `views/` draws."""

from typing import NamedTuple


class Box(NamedTuple):
    name: str
    kind: str
    notes: list[str]  # Its gates, and where it runs.


class Outline(NamedTuple):
    name: str
    boxes: list[Box]  # In dependency order.
    links: list[tuple[int, int]]  # From one box to another, by their places.

    def dot(self) -> str:
        lines = [f"digraph {_quoted(self.name)} {{", "  node [shape=box];"]
        for number, box in enumerate(self.boxes):
            lines.append(
                f"  n{number} [label={_quoted(box.name, *[box.kind] * (box.kind != box.name), *box.notes)}];"
            )
        return "\n".join([*lines, *(f"  n{source} -> n{target};" for source, target in self.links), "}\n"])


def _quoted(*lines: str) -> str:
    printable = (
        "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line) for line in lines
    )
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in printable)
    return '"{}"'.format("\\n".join(escaped))
