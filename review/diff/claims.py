"""Changes to what is claimed of an agent."""

from ...core.policy.implication import all_of, follows
from ..policy import ClaimPolicy
from .verdicts import Found


def claim_changes(old: tuple[ClaimPolicy, ...], new: tuple[ClaimPolicy, ...]) -> Found:
    """A claim that the other side's claims imply is no change, however it is worded or split up."""
    lost, gained = ([it for it in one if not _is_implied(it, other)] for one, other in ((old, new), (new, old)))
    unchanged = {each.sentence for each in old if each not in lost}
    for was in lost:
        if now := next((it for it in new if it.about == was.about and it.sentence not in unchanged), None):
            is_weaker = _is_implied(now, (was,))
            how = "weakened" if is_weaker else "replaced by one that is not known to imply it"
            yield "looser", f'a claim was {how}: "{was.sentence}" is now "{now.sentence}"'
            gained = [each for each in gained if each is not now]
        else:
            yield "looser", f'a claim was removed: "{was.sentence}"'
    yield from (("tighter", f'it is now claimed: "{each.sentence}"') for each in gained)


def _is_implied(claim: ClaimPolicy, others: tuple[ClaimPolicy, ...]) -> bool:
    alike = [each for each in others if each.about == claim.about]
    known = all_of(each.condition.claim(True) for each in alike if each.condition)
    return bool(alike) and (claim.condition is None or follows(known, claim.condition.claim(True)))
