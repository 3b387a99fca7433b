#!/usr/bin/env python3
"""Runs the check for import circles on small crates with known answers."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

CHECK = Path(__file__).with_name("import_circles.py")

# `b` imports `a`, so any import of `b` by `a` closes a circle.
CRATE = {
    "lib.rs": "mod a; #[macro_use] mod b; mod c; pub use b::{B, inner::Inner as Renamed}; pub use b::more::*;",
    "a.rs": "pub struct A;",
    "b/mod.rs": "pub mod inner; pub mod more; use inner::Inner; pub struct B; macro_rules! of_b { () => {} }",
    "b/inner.rs": "use crate::a::A; use super::B; pub struct Inner;",
    "b/more.rs": "pub fn more_of_b() {}",
    "c.rs": "use crate::{a::A, B}; pub struct C;",
}


def check(changes: dict[str, str]) -> tuple[int, str]:
    """The exit status and the output of the check, for `CRATE` with `changes` appended to its files."""
    with tempfile.TemporaryDirectory() as crate:
        for name in CRATE | changes:
            file = Path(crate, "src", name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"{CRATE.get(name, '')}\n{changes.get(name, '')}")
        run = subprocess.run([sys.executable, CHECK, "."], cwd=crate, capture_output=True, text=True, check=False)
    return run.returncode, run.stdout + run.stderr


class ImportCircles(unittest.TestCase):
    def test_layers_pass_though_a_parent_and_its_child_use_each_other(self) -> None:
        self.assertEqual(check({}), (0, ""))

    def test_a_circle_is_printed_with_its_imports(self) -> None:
        expected = (
            "src/lib.rs: import circle of a, b\n"
            "  a -> b\n      src/a.rs:2: crate::b::B\n"
            "  b -> a\n      src/b/inner.rs:1: crate::a::A\n\n"
        )
        self.assertEqual(check({"a.rs": "use crate::b::B;"}), (1, expected))

    def test_every_form_of_import_closes_a_circle(self) -> None:
        for code in [
            "use crate::{b::{inner::{self}, B as _}};",
            "use super::b;",
            "fn f() { crate::b::more::more_of_b() }",
            "fn f() { let _ = S { ..crate::b::B }; }",
            "use crate::B;",
            "fn f(_: crate::Renamed) {}",
            "use crate::more_of_b;",
            "use super::*; fn f(_: B) {}",
            "mod inline { use super::super::B; }",
            "fn f() { of_b!(); }",
            "const QUOTE: char = '\"'; fn f<'a>(_: &'a crate::B) { \"\"; }",
            "#[cfg(test)] mod tests {} use crate::B;",
        ]:
            with self.subTest(code):
                self.assertIn("import circle of a, b\n", check({"a.rs": code})[1])

    def test_a_circle_may_be_long_or_lie_below_the_root(self) -> None:
        self.assertIn("import circle of a, b, c\n", check({"a.rs": "use crate::c::C;"})[1])
        nested = {"b/inner.rs": "use super::more::more_of_b;", "b/more.rs": "use super::Inner;"}
        self.assertIn("import circle of b::inner, b::more\n", check(nested)[1])

    def test_comments_strings_variables_and_tests_import_nothing(self) -> None:
        for code in [
            "// use crate::B;\n/* use crate::B; */",
            'const S: [&str; 2] = ["\\" crate::B", r#"" crate::B "#];',
            "use super::*; fn f(b: u8) {}",
            "#[cfg(test)] mod tests { use crate::B; }",
            "#[cfg(test)] fn f<T, U>(_: crate::B) {}",
        ]:
            with self.subTest(code):
                self.assertEqual(check({"a.rs": code}), (0, ""))


if __name__ == "__main__":
    unittest.main()
