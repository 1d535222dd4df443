"""Asks z3 whether formulas can hold together.

The rough solver knows only a few facts about products, quotients and floats, so it answers fast,
and only its "no" is sure. The exact one knows all, and often gives up. Both are limited in z3's own
steps, not in seconds, so an answer does not depend on the machine.
"""

import re
from collections.abc import Hashable, Iterable, Sequence
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np
import z3

from rewrite.engine.prove.logic import floats, small
from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.terms import INF, INT, REAL, Formula, Term

ROUGH_STEPS, EXACT_STEPS = 3_000_000, 3_000_000

HUGE = 2**40  # a bound past this slows the solver down, and seldom matters

_HAS_HUGE = "huge"
_PRELUDE = """
(set-option :smt.relevancy 0)
(define-fun quotient ((a Int) (b Int)) Int (ite (< b 0) (div (- a) (- b)) (div a b)))
(declare-fun timesInt (Int Int) Int) (declare-fun timesReal (Real Real) Real)
(declare-fun over (Int Int) Int) (declare-fun rest (Int Int) Int)
(declare-fun digits (Int Int Int) Int)
"""
# True of the value {0} of each of these, with the arguments {1}, {2} and {3}.
_DIVIDED = """(and
  (=> (> {2} 0) (and (<= 0 (rest {1} {2})) (< (rest {1} {2}) {2})
                     (= {1} (digits (over {1} {2}) {2} (rest {1} {2})))
                     (=> (and (< {1} 0) (<= 0 (+ {1} {2}))) (= (rest {1} {2}) (+ {1} {2})))
                     (=> (>= {1} 0) (<= 0 (over {1} {2}) {1}))
                     (= (and (<= 0 {1}) (< {1} {2})) (= (over {1} {2}) 0))))
  (=> (= (over {1} {2}) 0) (= (rest {1} {2}) {1}))
  (=> (= {2} 1) (= (over {1} {2}) {1})))"""
_ROUGH_FACTS = {
    "div": _DIVIDED,
    "mod": _DIVIDED,
    "digits": """(and (=> (= {2} 1) (= {0} (+ {1} {3}))) (=> (= {1} 0) (= {0} {3}))
  (=> (and (<= 0 {3}) (< {3} {2})) (and (= (over {0} {2}) {1}) (= (rest {0} {2}) {3}))))""",
    "*": """(and (= (= {0} 0) (or (= {1} 0) (= {2} 0)))
  (=> (= {1} 1) (= {0} {2})) (=> (= {2} 1) (= {0} {1}))
  (=> (and (> {1} 0) (> {2} 0)) (> {0} 0)))""",
}
_FUNCTION_FACTS = {
    "exp": "(> {0} 0)",
    "sqrt": "(and (= (> {1} 0) (> {0} 0)) (>= {0} 0))",
    "power": "(=> (>= {1} 0) (>= {0} 0))",
    "inverse": "(and (= (> {1} 0) (> {0} 0)) (=> (< {1} 0) (< {0} 0)) (=> (= {1} 1) (= {0} 1)))",
}
_EXACT_FUNCTION_FACTS = {
    "sqrt": "(=> (>= {1} 0) (= (* {0} {0}) {1}))",
    "inverse": "(or (= {1} 0) (= (* {0} {1}) 1))",
}


def _number(x: Any) -> str:
    if isinstance(x, bool):
        return str(x).lower()
    text = str(abs(x)) if x.denominator == 1 else f"(/ {abs(x.numerator)}.0 {x.denominator}.0)"
    return f"(- {text})" if x < 0 else text


class Solver:
    def __init__(self, exact: bool) -> None:
        self._exact = exact
        z3.set_param("ctrl_c", False)
        self._context = z3.Context()
        self._pending = [_PRELUDE]
        self._functions: dict[Hashable, str] = {}
        self._facts: dict[int, frozenset[str]] = {}  # for each term, the names of its parts' facts
        self._answers: dict[Hashable, Any] = {}

    def check(self, formulas: Sequence[Formula], steps: int = 0) -> bool | None:
        """None if it gives up."""
        answer = self.solve(formulas, (), steps)
        return None if answer is None else answer is not False

    def solve(self, formulas: Sequence[Formula], wanted: Sequence[Formula], steps: int = 0) -> Any:
        """The values of `wanted` where the formulas hold; False if they cannot; or None."""
        if not self._exact:
            formulas, wanted = list(map(floats.rough, formulas)), list(map(floats.rough, wanted))
            formulas = list(map(small.as_logic, formulas))
        if any(each is False for each in formulas):
            return False
        asserted = {each.serial: each for each in formulas if each is not True}
        question = frozenset(asserted), t.keys(wanted), steps
        if question not in self._answers:
            self._answers[question] = self._solve(list(asserted.values()), wanted, steps)
        return self._answers[question]

    def _solve(self, asserted: list[Term], wanted: Sequence[Formula], steps: int) -> Any:
        claims, asked = [*map(self._name, asserted)], [*map(self._name, wanted)]
        terms = (each for each in (*asserted, *wanted) if type(each) is Term)
        facts = frozenset().union(*(self._facts[each.serial] for each in terms))
        huge = self._exact or _HAS_HUGE in facts
        claims += [name for name in sorted(facts - {_HAS_HUGE}) if huge or name.startswith("about")]
        steps = steps or (EXACT_STEPS if self._exact else ROUGH_STEPS)
        tactic = "(then simplify propagate-values solve-eqs simplify smt)"
        check = f"(check-sat-using {tactic})" if self._exact else "(check-sat)"
        self._say("".join(self._pending) + f"(push) (assert (and true {' '.join(claims)}))")
        self._pending.clear()
        try:
            answer = self._say(f"(set-option :rlimit {steps}) {check} (set-option :rlimit 0)")
            if answer != "sat":
                return False if answer == "unsat" else None
            if not asked:
                return []
            pairs = _parsed(self._say(f"(get-value ({' '.join(asked)}))"))
            return [_value(value, x) for (_, value), x in zip(pairs, wanted, strict=True)]
        except z3.Z3Exception as error:
            if "memory" in str(error):
                raise MemoryError from None
            if not re.search("resource limit|canceled", str(error)):
                raise
            return None
        finally:
            self._say("(set-option :rlimit 0) (pop)")

    def _say(self, text: str) -> str:
        return str(z3.Z3_eval_smtlib2_string(self._context.ref(), text)).strip()

    def _name(self, x: Formula) -> str:
        if type(x) is not Term:
            return _number(x)
        name = f"t{x.serial}"
        if x.serial not in self._facts:
            parts = list(x.args)
            if x.head == "*" and not self._exact:
                parts = [t.monomial(parts[:-1]), parts[-1]]
            args = [*map(self._name, parts)]
            self._pending.append(f"(define-fun {name} () {x.sort} {self._body(x, args)})")
            facts = [self._facts[each.serial] for each in parts if type(each) is Term]
            about = {"about": list(filter(None, self._about(x))), "limits": list[str]()}
            for sign, bound in ((">=", x.low), ("<=", x.high)):
                if x.head in ("apply", "*") and x.sort in (INT, REAL) and abs(bound) != INF:
                    kind = "limits" if abs(bound) > HUGE and x.sort == INT else "about"
                    about[kind].append(f"({sign} {{0}} {_number(bound)})")
            for kind, parts_of_it in about.items():
                if text := " ".join(parts_of_it).format(name, *args):
                    self._pending.append(f"(define-fun {kind}{x.serial} () Bool (and {text}))")
                    facts.append(frozenset([f"{kind}{x.serial}"]))
            numbers = [*x.args, x.data[0]] if x.head == "+" else x.args
            if any(type(each) is int and abs(each) > HUGE for each in numbers):
                facts.append(frozenset([_HAS_HUGE]))
            self._facts[x.serial] = frozenset().union(*facts)
        return name

    def _body(self, x: Term, args: list[str]) -> str:
        head = x.head
        match head:
            case "apply":
                head = self._function(x)
            case "float":
                return floats.literal(x)
            case "fp":
                return floats.spelt(x, args)
            case "+":
                pairs = zip(x.data[1], args, strict=True)
                args = [each if n == 1 else f"(* {_number(n)} {each})" for n, each in pairs]
                args += [_number(x.data[0])] * bool(x.data[0])
            case ">=":
                args = [*args, "0"]
            case "div" | "mod" | "digits" if self._exact or type(x.args[1]) is int:
                a, b, *minor = args
                if head == "mod" and t.bounds(x.args[1])[0] < 0:
                    return f"(- {a} (* {b} (quotient {a} {b})))"
                if head == "digits":
                    return f"(+ (* {a} {b}) {minor[0]})"
                head = "quotient" if t.bounds(x.args[1])[0] < 0 else head
            case "div" | "mod":
                head = "over" if head == "div" else "rest"
            case "*" if not self._exact:
                head = f"times{x.sort}"
        return f"({head} {' '.join(args)})" if args else head

    def _function(self, x: Term) -> str:
        signature = x.data[0], x.data[3], x.sort
        if signature not in self._functions:
            name = self._functions[signature] = f"f{len(self._functions)}"
            self._pending.append(f"(declare-fun {name} ({' '.join(x.data[3])}) {x.sort})")
        return self._functions[signature]

    def _about(self, x: Term) -> Iterable[str | None]:
        if x.head == "apply":
            if small.is_small(x):
                values = (f"(= {{0}} {_number(n)})" for n in range(x.low, x.high + 1))
                yield f"(or false {' '.join(values)})"
            yield _FUNCTION_FACTS.get(x.data[0])
            yield _EXACT_FUNCTION_FACTS.get(x.data[0]) if self._exact else None
        elif self._exact or (x.head in ("div", "mod") and type(x.args[1]) is int):
            return
        elif x.head == "*" and x.sort == INT:
            yield "(= {0} (timesInt {2} {1}))"
            yield "(=> (and (> {1} 0) (> {2} 0)) (and (>= {0} {1}) (>= {0} {2})))"
        elif x.head == "*":
            yield "(= {0} (timesReal {2} {1}))"
        yield _ROUGH_FACTS.get(x.head)


def _parsed(text: str) -> Any:
    stack: list[list[Any]] = [[]]
    for token in re.findall(r"[()]|[^\s()]+", text):
        if token == "(":
            stack.append([])
        else:
            item = stack.pop() if token == ")" else token
            stack[-1].append(item)
    return stack[0][0]


def _value(tree: Any, of: Formula) -> Any:
    """A number or a bool; None for what has no plain form, such as an irrational root."""
    match tree:
        case "true" | "false":
            return tree == "true"
        case str():
            return t.add(Fraction(tree), 0)
        case ["-", inner] if (value := _value(inner, of)) is not None:
            return -value
        case ["/", str(above), str(below)]:
            return Fraction(above) / Fraction(below)
        case ["_", str(special), _, _]:
            return float(special.replace("zero", "0").replace("oo", "inf"))
        case ["fp", *fields]:
            bits = "".join(
                x[2:] if x[1] == "b" else f"{int(x[2:], 16):0{4 * len(x[2:])}b}" for x in fields
            )
            data = int(bits, 2).to_bytes(len(bits) // 8, "little")
            return float(np.frombuffer(data, floats.DTYPES[of.sort].numpy())[0])
    return None


_solvers = cache(Solver)


def solver(exact: bool = False) -> Solver:
    return _solvers(exact)
