"""Runs mutmut over one family of checkers, and prints each mutant that the tests miss.

    python tests/bounds/check/mutate.py FAMILY WORK_FOLDER [PROCESSES]

FAMILY is a folder of bounds/check. Its tests are in the folder of that name beside this file.
A later run in the same work folder reuses the results for functions and tests that are unchanged.
"""

import ast
import os
import shutil
import sys
from pathlib import Path

import libcst as cst
from libcst import matchers

ROOT = Path(__file__).resolve().parents[3]
# The kinds that are left out change a text or put None in a value's place, which only crashes.
SETTINGS = """
[tool.mutmut]
source_paths = ["zamrobust"]
only_mutate = ["zamrobust/bounds/check/{family}/*"]
pytest_add_cli_args_test_selection = ["tests/bounds/check/{family}"]
disable_mutation_types = ["argument", "assignment", "lambda", "string"]
use_git_change_detection = false

[tool.pytest.ini_options]
pythonpath = ["tests"]
# The test that caught the last mutant is the likeliest to catch the next.
addopts = "--import-mode=importlib --tb=no --failed-first"
"""


def in_place_of(total, term):
    """The term, inside the sum's own parentheses."""
    return term.with_changes(lpar=[*total.lpar, *term.lpar], rpar=[*term.rpar, *total.rpar])


def lose_a_term(node):
    """The slips that matter most in a proof: a lost term, a lost assumption, the wrong extreme."""
    if matchers.matches(node, matchers.BinaryOperation(operator=matchers.Add())):
        yield from (in_place_of(node, node.left), in_place_of(node, node.right))
    elif matchers.matches(node, matchers.BinaryOperation(operator=matchers.Subtract())):
        yield in_place_of(node, node.left)
    elif matchers.matches(node, matchers.AugAssign() | matchers.Expr(matchers.Call())):
        yield cst.Pass()
    elif matchers.matches(node, matchers.Attribute(attr=matchers.Name("max"))):
        yield node.with_changes(attr=cst.Name("min"))
    elif matchers.matches(node, matchers.Attribute(attr=matchers.Name("abs"))):
        yield node.with_changes(attr=cst.Name("positive"))


def with_bare_properties(source):
    """mutmut skips decorated methods, so each property is wrapped after its definition instead."""
    tree = ast.parse(source)
    for owner in (node for node in tree.body if isinstance(node, ast.ClassDef)):
        for method in [node for node in owner.body if isinstance(node, ast.FunctionDef)]:
            wrappers = [ast.unparse(each) for each in method.decorator_list]
            if wrappers in (["property"], ["cached_property"]):
                method.decorator_list = []
                wrapped = f"{method.name} = {wrappers[0]}({method.name})"
                owner.body.insert(owner.body.index(method) + 1, *ast.parse(wrapped).body)
    return ast.unparse(tree)


def copy_project(family, folder):
    for part in ("zamrobust", "tests"):
        shutil.rmtree(folder / part, ignore_errors=True)
        shutil.copytree(ROOT / part, folder / part, ignore=shutil.ignore_patterns("__pycache__"))
    for path in (folder / "zamrobust/bounds/check" / family).rglob("*.py"):
        path.write_text(with_bare_properties(path.read_text("utf-8")), "utf-8")
    (folder / "pyproject.toml").write_text(SETTINGS.format(family=family), "utf-8")


def print_survivors():
    from mutmut import __main__ as mutmut

    total = missed = 0
    for path in mutmut.walk_mutatable_files():
        results = mutmut.SourceFileMutationData(path=path)
        results.load()
        total += len(results.exit_code_by_key)
        # A test that timed out may only have been slow, so it has caught nothing.
        for name, code in results.exit_code_by_key.items():
            if mutmut.status_by_exit_code[code] != "killed":
                missed += 1
                diff = mutmut.get_diff_for_mutant(name, path=path).splitlines()[2:]
                print(name, *(line for line in diff if line[0] in "+-"), sep="\n")
    print(f"{missed} of {total} mutants were missed.")


def main(family, folder, processes="2"):
    copy_project(family, Path(folder))
    os.chdir(folder)
    from mutmut import __main__ as mutmut
    from mutmut.mutation.mutators import mutation_operators

    mutation_operators.append((cst.CSTNode, "operator", lose_a_term))
    mutmut.cli(["run", "--max-children", processes], standalone_mode=False)
    print_survivors()


if __name__ == "__main__":
    main(*sys.argv[1:])
