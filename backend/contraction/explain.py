"""Why an instruction does or does not serve a dispatch, in the user's terms."""

from rewrite.backend.body import Body
from rewrite.backend.contraction.anchor import find_contraction
from rewrite.backend.contraction.lowering import plan_contraction
from rewrite.backend.contraction.winograd_plan import WinogradPlan
from rewrite.backend.kernel import Unsupported
from rewrite.backend.target import Target
from rewrite.backend.tensorize.intrinsic import Intrinsic
from rewrite.backend.tensorize.library import why_unavailable
from rewrite.backend.tensorize.unify import Mismatch, unify


def why_unused(intrinsic: Intrinsic, body: Body, target: Target) -> str | None:
    """None if the body's kernel is built on the instruction."""
    found = find_contraction(body, {}, target)
    if isinstance(found, Unsupported):
        return found.reason
    mapping = unify(intrinsic, found.nest())
    if isinstance(mapping, Mismatch):
        return mapping.reason
    if mismatch := why_unavailable(intrinsic, target):
        return mismatch.reason
    plan = plan_contraction(found, target)
    if plan is None or plan.match.intrinsic == intrinsic:
        return None
    why = (
        "takes fewer steps by Winograd's algorithm"
        if isinstance(plan, WinogradPlan)
        else "comes first"
    )
    return f"it fits, with {mapping}, but '{plan.match.intrinsic.name}' {why}"
