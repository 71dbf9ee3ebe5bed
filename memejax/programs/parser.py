"""Read a formula. The text is split into tokens and looked up in the grammar; none of it is run."""

import difflib
import math
import re
from typing import NamedTuple, NoReturn

from memejax.programs.grammar import CONSTANT, Grammar
from memejax.programs.primitives import BUILT_IN, PROTECTED
from memejax.programs.text import BINDING, COMPARISON, NEGATION

_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<name>[^\W\d]\w*)|`(?P<quoted>(?:[^`]|``)*)`"
    r"|(?P<sign>\*\*|[<>=]=|\S)"
)
_INFIX = {each.sign: each.name for each in BUILT_IN.values() if each.arity == 2 and each.sign}
_SHORT_POWERS = {"2": "square", "3": "cube"}
# Messages quote a formula whole up to this length, and otherwise this many characters to each side of the fault.
_MAX_QUOTED = 80
_CONTEXT = 30
# Messages list up to this many known names, and otherwise only those that are like the unknown one.
_MAX_LISTED = 20


class Tree(NamedTuple):
    """`nodes` are (symbol, constant) pairs in prefix order. `literal` is the text of a bare number."""

    nodes: list[tuple[int, float]]
    depth: int = 0
    literal: str = ""


def read(grammar: Grammar, text: str) -> list[tuple[int, float]]:
    """The nodes of a formula, or of one for each output with commas between them."""
    if not isinstance(text, str):
        raise TypeError(f"a formula must be a string, not {text!r:.80}")
    parser = _Parser(grammar, text)
    try:
        trees = parser.arguments("")
    except RecursionError:
        parser.fail("it is nested too deeply")
    if len(trees) != grammar.outputs:
        parser.fail(f"it has {len(trees)} outputs, but the space has {grammar.outputs}", 0)
    return parser.joined([], trees)


def _number(value: float, literal: str = "") -> Tree:
    return Tree([(CONSTANT, value)], 0, literal)


class _Parser:
    """Reads by precedence climbing. The current `token` is of a `kind` from `_TOKEN`, and starts `at` a character."""

    def __init__(self, grammar: Grammar, text: str) -> None:
        self.grammar = grammar
        self.text = text
        self.tokens = _TOKEN.finditer(text)
        self.variables = {name: symbol for symbol, name in enumerate(grammar.variables, 1)}
        own = {each.name: symbol for symbol, each in enumerate(grammar.functions, grammar.first_function)}
        self.functions = {plain: own[guarded] for plain, guarded in PROTECTED.items() if guarded in own} | own
        self.kind = ""
        self.token = ""
        self.at = 0
        self.advance()

    def advance(self) -> None:
        match = next(self.tokens, None)
        if match is None:
            self.kind = "end"
            self.token = ""
            self.at = len(self.text)
        else:
            self.kind = match.lastgroup or ""
            self.token = match[self.kind]
            self.at = match.start()

    def takes(self, *signs: str) -> bool:
        """Whether the current token is one of the signs, in which case it is passed. The end is the sign ''."""
        found = self.kind in ("sign", "end") and self.token in signs
        if found:
            self.advance()
        return found

    def fail(self, reason: str, at: int | None = None) -> NoReturn:
        at = self.at if at is None else at
        shown = self.text
        if len(shown) > _MAX_QUOTED:
            shown = f"...{self.text[max(at - _CONTEXT, 0) : at + _CONTEXT]}..."
        raise ValueError(f"cannot read {shown!r}: {reason} (at character {at + 1})") from None

    def expected(self, what: str) -> NoReturn:
        self.fail(f"expected {what}, but found {'the end' if self.kind == 'end' else repr(self.token[:30])}")

    def unknown(self, kind: str, name: str, known: list[str], at: int) -> NoReturn:
        near = difflib.get_close_matches(name[:100], known) if len(known) > _MAX_LISTED else known
        hint = f", which has {', '.join(near)}" if near else ""
        self.fail(f"{name[:30]!r} is not a {kind} of this space{hint}", at)

    def joined(self, head: list[tuple[int, float]], trees: list[Tree]) -> list[tuple[int, float]]:
        nodes = head + [node for tree in trees for node in tree.nodes]
        if len(nodes) > self.grammar.max_nodes:
            self.fail(f"it has more than max_nodes={self.grammar.max_nodes} nodes")
        return nodes

    def call(self, name: str, trees: list[Tree], at: int) -> Tree:
        if name not in self.functions:
            self.unknown("function", name, [each.name for each in self.grammar.functions], at)
        symbol = self.functions[name]
        if len(trees) != self.grammar.arities[symbol]:
            self.fail(f"{name} takes {self.grammar.arities[symbol]} arguments, not {len(trees)}", at)
        depth = max((1 + tree.depth for tree in trees), default=0)
        if depth > self.grammar.max_depth:
            self.fail(f"it is deeper than max_depth={self.grammar.max_depth}", at)
        return Tree(self.joined([(symbol, 0.0)], trees), depth)

    def arguments(self, closing: str) -> list[Tree]:
        trees = [self.expression()]
        while self.takes(",") and len(trees) <= self.grammar.max_nodes:
            trees.append(self.expression())
        if not self.takes(closing):
            self.expected(f"an operator or {closing!r}" if closing else "an operator")
        return trees

    def expression(self, least: int = 0) -> Tree:
        """An expression whose operators all bind at least this tightly."""
        left = self.operand()
        compared = False
        while self.kind == "sign" and BINDING.get(sign := self.token.replace("^", "**"), -1) >= least:
            at = self.at
            binding = BINDING[sign]
            if compared and binding == COMPARISON:
                self.fail("comparisons cannot be chained without brackets")
            self.advance()
            right = self.expression(NEGATION if sign == "**" else binding + 1)
            left = self.infix(sign, left, right, at)
            compared = binding == COMPARISON
        return left

    def infix(self, sign: str, left: Tree, right: Tree, at: int) -> Tree:
        if sign == "/" and left.literal == "1" and "inv" in self.functions:
            return self.call("inv", [right], at)
        if sign == "**" and right.literal in _SHORT_POWERS:
            if _SHORT_POWERS[right.literal] in self.functions:
                return self.call(_SHORT_POWERS[right.literal], [left], at)
            if "pow" not in self.functions and "mul" in self.functions:
                square = self.call("mul", [left, left], at)
                return square if right.literal == "2" else self.call("mul", [square, left], at)
        return self.call(_INFIX[sign], [left, right], at)

    def negation(self, at: int) -> Tree:
        bare = self.kind == "number"
        tree = self.expression(NEGATION)
        if tree.literal and (bare or "neg" not in self.functions):
            return _number(-tree.nodes[0][1])
        if "neg" not in self.functions and "mul" in self.functions:
            return self.call("mul", [_number(-1.0), tree], at)
        if "neg" not in self.functions and "sub" in self.functions:
            return self.call("sub", [_number(0.0), tree], at)
        return self.call("neg", [tree], at)

    def operand(self) -> Tree:
        kind = self.kind
        token = self.token
        at = self.at
        if self.takes("-"):
            return self.negation(at)
        if self.takes("+"):
            return self.expression(NEGATION)
        if self.takes("("):
            tree = self.expression()
            return tree if self.takes(")") else self.expected("an operator or ')'")
        if kind in ("sign", "end"):
            self.expected("a number, a name or '('")
        self.advance()
        if kind == "number":
            return _number(float(token), token)
        if kind == "name" and self.takes("("):
            if token not in self.functions:
                return self.call(token, [], at)
            return self.call(token, [] if self.takes(")") else self.arguments(")"), at)
        name = token.replace("``", "`")
        if name in self.variables:
            return Tree([(self.variables[name], 0.0)])
        return _number(math.pi) if name == "pi" else self.unknown("variable", name, list(self.variables), at)
