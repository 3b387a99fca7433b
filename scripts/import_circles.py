#!/usr/bin/env python3
"""Fails if the modules of a crate import each other in a circle.

Usage: scripts/import_circles.py [CRATE_DIR...]     (default: every crate of the workspace)

A module and its own descendants may use each other freely. Sibling modules, each taken with its whole subtree, must
form a directed acyclic graph. A re-exported item counts as an import of the module that defines it. Code under
`#[cfg(test)]` is left out. The check reads only the source text, so it needs no build.
"""

from __future__ import annotations

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

TOKEN = re.compile(
    r"""(?P<comment>//[^\n]*|/\*.*?\*/)
      | [bc]?r(?P<hashes>\#*)".*?"(?P=hashes)
      | [bc]?"(?:\\.|[^"\\])*"
      | b?'(?:\\.[^']*|[^'\\])'
      | '?\w+ | :: | \.\. | \S""",
    re.DOTALL | re.VERBOSE,
)
ITEM_KEYWORDS = {"const", "enum", "fn", "static", "struct", "trait", "type", "union"}
OPENING, CLOSING = {"(", "[", "{"}, {")", "]", "}"}

Segments = tuple[str, ...]


@dataclass(eq=False)
class Module:
    name: str
    parent: Module | None
    file: Path
    children: dict[str, Module] = field(default_factory=dict)
    items: set[str] = field(default_factory=set)
    macros: set[str] = field(default_factory=set)
    # The paths that `use` brings into scope, by the name that it gives them.
    bindings: dict[str, list[Segments]] = field(default_factory=lambda: defaultdict(list))
    globs: list[Segments] = field(default_factory=list)
    # Each path and each macro that the module's code names, with the first line that names it.
    paths: dict[Segments, int] = field(default_factory=dict)
    macro_calls: dict[str, int] = field(default_factory=dict)

    def ancestry(self) -> list[Module]:
        """The modules from the crate's root down to this module."""
        return [*self.parent.ancestry(), self] if self.parent else [self]

    def subtree(self) -> Iterator[Module]:
        yield self
        for child in self.children.values():
            yield from child.subtree()

    def __str__(self) -> str:
        return "::".join(module.name for module in self.ancestry()[1:])


class Parser:
    """Finds the modules, items and paths in one file. It knows no more of Rust's grammar than that takes."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.tokens: list[tuple[str, int]] = []
        self.position = 0
        source, line, offset = file.read_text(), 1, 0
        for match in TOKEN.finditer(source):
            line += source.count("\n", offset, match.start())
            offset = match.start()
            if not match["comment"]:
                self.tokens.append((match[0], line))

    def peek(self, ahead: int = 0) -> str:
        position = self.position + ahead
        return self.tokens[position][0] if position < len(self.tokens) else ""

    def take(self) -> str:
        token = self.peek()
        self.position += 1
        return token

    def accept(self, *tokens: str) -> bool:
        found = all(self.peek(ahead) == token for ahead, token in enumerate(tokens))
        if found:
            self.position += len(tokens)
        return found

    def skip_to_closing_bracket(self) -> None:
        while (token := self.take()) and token not in CLOSING:
            if token in OPENING:
                self.skip_to_closing_bracket()

    def skip_item(self) -> None:
        is_field = True
        while self.peek() and self.peek() not in CLOSING:
            token = self.take()
            is_field = is_field and token not in ITEM_KEYWORDS and token != "impl"
            if token in OPENING:
                self.skip_to_closing_bracket()
            if token in (";", "{") or (token == "," and is_field):
                return

    def module_body(self, module: Module, folder: Path) -> None:
        """Reads to the end of the module. `folder` holds the files of its children."""
        depth = 0
        path_attribute = None
        while self.peek():
            line = self.tokens[self.position][1]
            if self.accept("#", "[", "cfg", "(", "test", ")", "]"):
                self.skip_item()
            elif self.accept("#", "[", "path", "="):
                path_attribute = self.file.parent / self.take().strip('"')
                self.skip_to_closing_bracket()
            elif self.accept("pub", "(", "in"):
                self.skip_to_closing_bracket()
            elif self.accept("macro_rules", "!"):
                module.macros.add(self.take())
            elif self.peek() == "mod" and self.peek(1).isidentifier():
                self.child_module(module, folder, path_attribute)
                path_attribute = None
            elif self.peek() == "use" and self.peek(1) != "<":
                self.take()
                self.use_tree(module, ())
            elif self.accept(".") or self.accept("::"):
                # A field, a method or the rest of a path such as `<T>::new` names nothing in this module's scope.
                if self.peek().isidentifier():
                    self.path()
            elif self.peek() in ITEM_KEYWORDS:
                self.take()
                self.accept("mut")
                if depth == 0:
                    module.items.add(self.peek())
            elif self.peek().isidentifier():
                path = self.path()
                module.paths.setdefault(path, line)
                if len(path) == 1 and self.peek() == "!" and self.peek(1) in OPENING:
                    module.macro_calls.setdefault(path[0], line)
            else:
                token = self.take()
                depth += (token in OPENING) - (token in CLOSING)
                if depth < 0:
                    return

    def child_module(self, parent: Module, folder: Path, file: Path | None) -> None:
        self.accept("mod")
        name = self.take()
        if self.take() == "{":
            child = parent.children.setdefault(name, Module(name, parent, self.file))
            self.module_body(child, folder / name)
            return
        children_folder = file.parent if file else folder / name
        if not file:
            file = folder / f"{name}.rs" if (folder / f"{name}.rs").exists() else folder / name / "mod.rs"
        child = parent.children.setdefault(name, Module(name, parent, file))
        Parser(file).module_body(child, children_folder)

    def path(self) -> Segments:
        segments = [self.take()]
        while self.peek() == "::" and self.peek(1).isidentifier():
            self.take()
            segments.append(self.take())
        return tuple(segments)

    def use_tree(self, module: Module, prefix: Segments) -> None:
        line = self.tokens[self.position][1]
        self.accept("$")
        if self.accept("{"):
            while self.peek() and not self.accept("}"):
                self.use_tree(module, prefix)
                self.accept(",")
        elif self.accept("*"):
            module.globs.append(prefix)
            module.paths.setdefault(prefix, line)
        else:
            segment = "::" if self.peek() == "::" else self.take()
            path = prefix if prefix and segment == "self" else (*prefix, segment)
            if self.accept("::"):
                self.use_tree(module, path)
            else:
                module.bindings[self.take() if self.accept("as") else path[-1]].append(path)
                module.paths.setdefault(path, line)


@dataclass(frozen=True)
class Definition:
    """What a name stands for: `module` itself, or an item that `module` defines."""

    module: Module
    is_module: bool


# The lookups in progress, by module and name. Globs can import each other, so a lookup can lead back to itself.
Lookups = frozenset[tuple[Module, str]]


def look_up(module: Module, name: str, lookups: Lookups) -> set[Definition]:
    """What `name` stands for in `module`. A module and a function can share a name, so there may be several."""
    if name == "crate":
        return {Definition(module.ancestry()[0], True)}
    if name == "self":
        return {Definition(module, True)}
    if name == "super":
        return {Definition(module.parent or module, True)}
    found = set()
    if name in module.children:
        found.add(Definition(module.children[name], True))
    if name in module.items or name in module.macros:
        found.add(Definition(module, False))
    if (module, name) in lookups:
        return found
    lookups |= {(module, name)}
    for path in module.bindings.get(name, []):
        found |= resolve(module, path, lookups)[-1]
    if not found and name not in module.bindings and (module, "*") not in lookups:
        lookups |= {(module, "*")}
        for glob in module.globs:
            for source in resolve(module, glob, lookups)[-1]:
                if source.is_module:
                    found |= look_up(source.module, name, lookups)
    return found


def resolve(module: Module, path: Segments, lookups: Lookups = frozenset()) -> list[set[Definition]]:
    """What each segment of `path` stands for. The sets are empty for a path into another crate."""
    steps = [look_up(module, path[0], lookups)]
    for name in path[1:]:
        scopes = {found for found in steps[-1] if found.is_module}
        if not scopes:
            break
        steps[-1] = scopes
        # An item that cannot be found in its module was defined there by a macro.
        steps.append(
            set().union(
                *(look_up(scope.module, name, lookups) or {Definition(scope.module, False)} for scope in scopes)
            )
        )
    return steps


def imports(module: Module, macros: dict[str, Module]) -> Iterator[tuple[Module, str]]:
    """Each module that `module` depends on, with the place and the path that make the dependency."""
    reported: set[Module] = set()
    for path, line in module.paths.items():
        is_direct = path[0] in ("crate", "super")
        for found in set().union(*resolve(module, path)):
            is_variable = len(path) == 1 and found.is_module
            # Each use of an imported name would only repeat its import.
            if not is_variable and (is_direct or found.module not in reported):
                reported.add(found.module)
                yield found.module, f"{module.file}:{line}: {'::'.join(path)}"
    for name, line in module.macro_calls.items():
        if name in macros and name not in module.macros and name not in module.bindings:
            yield macros[name], f"{module.file}:{line}: {name}!"


# For each module, the siblings that its subtree imports, each with the imports that do so.
Graph = dict[Module, dict[Module, list[str]]]


def sibling_graph(root: Module) -> Graph:
    macros = {name: module for module in root.subtree() for name in module.macros}
    graph: Graph = {module: defaultdict(list) for module in root.subtree()}
    for module in root.subtree():
        for target, place in imports(module, macros):
            for importer, imported in zip(module.ancestry(), target.ancestry(), strict=False):
                if importer is not imported:
                    if place not in graph[importer][imported]:
                        graph[importer][imported].append(place)
                    break
    return graph


def circles(graph: Graph) -> list[list[Module]]:
    """The strongly connected components that have more than one module."""
    reachable: dict[Module, set[Module]] = {}
    for start in graph:
        reachable[start], pending = set(), [start]
        while pending:
            new = graph[pending.pop()].keys() - reachable[start]
            reachable[start] |= new
            pending += new
    found: list[list[Module]] = []
    for module in graph:
        circle = [other for other in graph if other in reachable[module] and module in reachable[other]]
        if circle and circle not in found:
            found.append(circle)
    return found


def check(crate: Path) -> list[str]:
    """A description of each circle in the crate's library and program."""
    roots = [file for file in (crate / "src/lib.rs", crate / "src/main.rs") if file.exists()]
    if not roots:
        sys.exit(f"{crate} has neither src/lib.rs nor src/main.rs")
    descriptions = []
    for file in roots:
        root = Module("crate", None, file)
        Parser(file).module_body(root, file.parent)
        graph = sibling_graph(root)
        for circle in circles(graph):
            lines = [f"{file}: import circle of {', '.join(map(str, circle))}"]
            for importer in circle:
                for imported in circle:
                    if places := graph[importer].get(imported):
                        lines += [f"  {importer} -> {imported}", *(f"      {place}" for place in places)]
            descriptions.append("\n".join(lines))
    return descriptions


def main() -> int:
    workspace = Path(__file__).resolve().parent.parent
    if workspace == Path.cwd():
        workspace = Path()
    crates = [Path(argument) for argument in sys.argv[1:]]
    crates = crates or [workspace, *sorted(manifest.parent for manifest in workspace.glob("crates/*/Cargo.toml"))]
    descriptions = [description for crate in crates for description in check(crate)]
    for description in descriptions:
        print(description, end="\n\n")
    return 1 if descriptions else 0


if __name__ == "__main__":
    sys.exit(main())
