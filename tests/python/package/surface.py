"""The stub, the manual and the examples, against the package itself."""

import ast
import contextlib
import inspect
import io
import re
import runpy
from pathlib import Path

import kernway
from kernway import _native
from models import ROOT, Case


def parameters(function: ast.FunctionDef) -> list[tuple[str, bool, bool]]:
    """Each one's name, whether it has a default, and whether it is only a keyword."""
    given = function.args
    required = len(given.args) - len(given.defaults)
    listed = [(one.arg, at >= required, False) for at, one in enumerate(given.args) if one.arg not in ("self", "cls")]
    keywords = zip(given.kwonlyargs, given.kw_defaults, strict=True)
    return listed + [(one.arg, default is not None, True) for one, default in keywords]


class Surface(Case):
    def assert_describes(self, body: list[ast.stmt], real) -> None:
        declared = {getattr(node, "name", None) or node.target.id: node for node in body if not self.is_aside(node)}
        inherent = {*vars(type("Empty", (), {})), "__new__", "__repr__"}
        self.assertEqual(declared.keys() - inherent, set(getattr(real, "__all__", vars(real))) - inherent)
        for name, node in declared.items():
            found = getattr(real, name)
            if isinstance(node, ast.ClassDef):
                self.assert_describes(node.body, found)
            elif isinstance(node, ast.FunctionDef) and not inspect.isgetsetdescriptor(found):
                actual = inspect.signature(real if name == "__new__" else found).parameters.values()
                actual = [one for one in actual if one.name != "self" and "VAR" not in one.kind.name]
                actual = [(one.name, one.default is not one.empty, one.kind is one.KEYWORD_ONLY) for one in actual]
                self.assertEqual(parameters(node), actual, name)

    def is_aside(self, node: ast.stmt) -> bool:
        is_alias = isinstance(node, ast.AnnAssign) and node.value is not None
        return is_alias or isinstance(node, ast.Import | ast.ImportFrom | ast.Assign)

    def test_the_stub_has_the_extensions_names_and_signatures(self):
        package = Path(kernway.__file__).parent
        self.assert_describes(ast.parse((package / "_native.pyi").read_text()).body, _native)
        self.assertTrue((package / "py.typed").exists())

    def test_the_manual_names_all_that_is_public(self):
        words = set(re.findall(r"\w+", (ROOT / "docs/python.md").read_text()))
        self.assertEqual(
            {*kernway.__all__, *kernway.expr.__all__, *kernway.CompileOptions.__annotations__} - words, set()
        )

    def test_no_python_code_lies_on_a_runs_way(self):
        self.assertIs(kernway.InferenceSession.run, _native.Session.run)

    def test_the_examples_run(self):
        for name, words in ("digits", "[0 1 2 3 4 5 6 7 8 9]"), ("matmul", "matches numpy: True"):
            with contextlib.redirect_stdout(io.StringIO()) as output:
                runpy.run_path(str(ROOT / f"examples/python/{name}.py"), run_name="__main__")
            self.assertIn(words, output.getvalue())
