"""Reads one factor or condition, written in R or Python, and writes it in Python's syntax.

Only the spelling and the precedence change here. `expressions` gives the result its meaning.
"""

import ast
import keyword
import re
from collections.abc import Collection
from contextlib import suppress
from functools import partial, reduce

from zamrobust.errors import InputError
from zamrobust.formula.functions import FUNCTIONS
from zamrobust.formula.tokens import TOKEN

# Python's parser reads R's operators in these disguises, which `_Operators` then takes off.
# `and` and `or` have the precedence that & and | have in R.
_SYMBOLS = {"^": "**", "%%": "@_modulo@", "%/%": "@_quotient@", "%in%": "@_among@"}
_SYMBOLS |= {"&": " and _r and ", "|": " or _r or "}
_OPEN_CARET = "** +"
"""A caret that no number follows, which may be Python's exclusive or."""
GRAMMAR = ("and", "or", "not", "in", "is", "if", "else", "for", "True", "False", "None")
_ENDS_NEGATION = {"&", "|", "and", "or", "if", "else", "for", ",", ")", "]", "}"}
# Whole numbers as in `lag %in% -3:3`, `levels = 1:3` or `cut(x, 0:5)`, where no slice can stand.
_RANGE = re.compile(
    rf"(%in%\s*\(?|=|\bc\(|\bcut\([\w.]+,)\s*(-?\d+)\s*:\s*(-?\d+)|{TOKEN.pattern}", re.VERBOSE
)


def _spelt_out(token: re.Match[str]) -> str:
    if token[1] is None:
        return token[0]
    first, last = int(token[2]), int(token[3])
    step = 1 if first <= last else -1
    return f"{token[1]}range({first}, {last + step}, {step})"


def _with_negations(text: str) -> str:
    """Each `!` as a `not` in parentheses. R allows it in any operand, as in `2 * !is.na(x)`."""
    unclosed = [0]

    def rewritten(token: re.Match[str]) -> str:
        word, closing = token[0], ""
        if word == "!":
            unclosed[-1] += 1
            return "(not "
        if word in _ENDS_NEGATION:
            closing, unclosed[-1] = ") " * unclosed[-1], 0
        if word in ("(", "[", "{"):
            unclosed.append(0)
        elif word in (")", "]", "}") and len(unclosed) > 1:
            unclosed.pop()
        return closing + word

    return TOKEN.sub(rewritten, text) + ")" * unclosed[-1]


def column_code(name: str) -> str:
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"Q({name!r})"


def _word(columns: Collection[str], token: re.Match[str]) -> str:
    word, before, after = token[0], token.string[: token.start()], token.string[token.end() :]
    if word.startswith("`") and len(word) > 1:
        return column_code(word[1:-1])
    if word in ("&&", "||"):
        raise InputError(f"In R, {word} takes single values. Between columns write {word[0]}.")
    if word == "^" and not re.match(r"[\s(-]*\.?\d", after):
        return _OPEN_CARET
    if re.fullmatch(r"\d+L", word):
        return word[:-1]
    if not re.match(r"\.?[^\W\d]", word) or before.rstrip().endswith((")", "]", "`")):
        return _SYMBOLS.get(word, word)
    is_called, parts = after.lstrip().startswith("("), word.split(".")
    is_function = is_called and (word.replace(".", "_") in FUNCTIONS or parts[0] in ("as", "is"))
    is_option = before.rstrip().endswith(",") and re.match(r"\s*=(?!=)", after)
    if is_function or (is_option and len(parts) > 1):
        return word.replace(".", "_")
    for size in range(len(parts) - is_called, 0, -1):
        name = ".".join(parts[:size])
        if name in columns and name not in GRAMMAR:
            return ".".join([column_code(name), *parts[size:]])
    return word


def _percent_operator(name: str, left: ast.expr, right: ast.expr) -> ast.expr:
    if name == "_modulo":
        return ast.BinOp(left, ast.Mod(), right)
    return ast.Call(ast.Name(name, ast.Load()), [left, right], [])


class _Operators(ast.NodeTransformer):
    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        operands = [it for it in node.values if getattr(it, "id", None) != "_r"]
        if len(operands) == len(node.values):
            return node
        op = ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr()
        return reduce(lambda left, right: ast.BinOp(left, op, right), operands)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        match self.generic_visit(node):
            case ast.BinOp(left, ast.Pow(), ast.UnaryOp(ast.UAdd(), right)):
                return ast.Call(ast.Name("_caret", ast.Load()), [left, right], [])
            case ast.BinOp(
                ast.BinOp(
                    left, ast.MatMult(), ast.Name("_modulo" | "_quotient" | "_among" as name)
                ),
                ast.MatMult(),
                right,
            ):
                # These bind more tightly than a product, unless that is in parentheses.
                match left:
                    case ast.BinOp(op=ast.Mult() | ast.Div()) if left.col_offset == node.col_offset:
                        left.right = _percent_operator(name, left.right, right)
                        return left
                return _percent_operator(name, left, right)
        return node


def to_python(text: str, columns: Collection[str]) -> str:
    """Python for the text. Text that Python itself would read the same way is returned as it is.

    Args:
        text: An expression, such as `log(first.treat^2)`.
        columns: The names that have dots in them are recognised among these.
    """
    text = text.replace("\n", " ").strip()
    if text.isidentifier() and not keyword.iskeyword(text):
        return text
    code = _with_negations(_RANGE.sub(_spelt_out, text))
    code = TOKEN.sub(partial(_word, columns), code).strip()
    try:
        tree = ast.parse(code, mode="eval")
    except SyntaxError:
        raise InputError(
            f"{text!r} is neither R nor Python that can be read here. Write a column whose name "
            f'has spaces or symbols in backticks, or as Q("{text}"), and a test of equality '
            "with ==."
        ) from None
    if code == text:
        return text
    tree = _Operators().visit(tree)
    with suppress(SyntaxError):
        if ast.dump(ast.parse(text, mode="eval")) == ast.dump(tree):
            return text
    return ast.unparse(tree)


def column_or_code(text: str, columns: Collection[str]) -> str:
    """Python for a column's whole name, such as `net income`, or else for an expression."""
    return column_code(text) if text in columns else to_python(text, columns)
