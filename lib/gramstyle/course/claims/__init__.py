"""Rules that turn a measurement into a verdict on one of the papers' claims.

The rules that are particular to one claim are in `claims.kim` and `claims.chiu`.
"""

from dataclasses import dataclass

VERDICTS = ("reproduced", "partly", "not reproduced")


@dataclass(frozen=True)
class Verdict:
    """One of `VERDICTS`, and the rule that selected it, as text."""

    word: str
    rule: str


def select_verdict(holds: bool, holds_partly: bool, rule: str) -> Verdict:
    """Build a verdict from the two conditions of a rule.

    Args:
        holds: Whether the claim is reproduced.
        holds_partly: Whether it is partly reproduced. Ignored if `holds` is true.
        rule: Both conditions in words, for the ledger.

    Returns:
        The best verdict whose condition is true.
    """
    return Verdict(VERDICTS[0 if holds else 1 if holds_partly else 2], rule)


def at_most(value: float, limit: float, partly: float) -> Verdict:
    """Reproduced if `value <= limit`, and partly if `value <= partly`. NaN is not reproduced."""
    rule = f"at most {limit:g}; partly up to {partly:g}"
    return select_verdict(value <= limit, value <= partly, rule)


def at_least(value: float, limit: float, partly: float) -> Verdict:
    """Reproduced if `value >= limit`, and partly if `value >= partly`. NaN is not reproduced."""
    rule = f"at least {limit:g}; partly from {partly:g}"
    return select_verdict(value >= limit, value >= partly, rule)


def near(value: float, target: float, tolerance: float) -> Verdict:
    """Reproduced if `value` is within `tolerance` of `target`, and partly within twice that."""
    distance = abs(value - target)
    rule = f"within {tolerance:g} of {target:g}; partly within twice that"
    return select_verdict(distance <= tolerance, distance <= 2 * tolerance, rule)


def all_of(*conditions: bool) -> Verdict:
    """Reproduced if every condition is true, and partly if at least one is."""
    rule = "every comparison holds; partly if some do"
    return select_verdict(all(conditions), any(conditions), rule)
