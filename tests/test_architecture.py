"""Imports run one way, in the order of the manual's table of packages."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_each_package_imports_only_from_those_above_it():
    table = (ROOT / "docs" / "architecture.md").read_text().split("| Package |")[1].split("\n\n")[0]
    order = [
        name for row in table.splitlines()[2:] for name in re.findall(r"`(\w+)`", row.split("|")[1])
    ]
    paths = list(ROOT.glob("slic_jax/*/*.py"))
    assert {path.parent.name for path in paths} <= set(order)
    for path in paths:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == 2 and node.module:
                package = node.module.split(".")[0]
                if package in order and path.parent.name != "systems":
                    assert order.index(package) < order.index(path.parent.name), (path, package)
