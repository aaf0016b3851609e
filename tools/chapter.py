"""A chapter's own functions, for use without running its experiments."""

import ast
from types import SimpleNamespace

from ehrstudy.study.book import chapters


def definitions(name: str) -> SimpleNamespace:
    """The imports, functions, classes and capitalised constants of a chapter."""
    code = "\n".join(c.source for c in chapters.source(name).cells if c.cell_type == "code")
    kept = [node for node in ast.parse(code).body if _defines(node)]
    namespace: dict[str, object] = {}
    exec(compile(ast.Module(kept, []), name, "exec"), namespace)
    return SimpleNamespace(**namespace)


def _defines(node: ast.stmt) -> bool:
    if isinstance(node, ast.Assign):
        return ast.unparse(node.targets[0]).lstrip("(")[0].isupper()
    return isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef | ast.ClassDef)
