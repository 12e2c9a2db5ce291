"""Who takes part in a job: each site's signed card, and which sites are large or well hidden enough to contribute."""

from collections.abc import Sequence

from distnoise.engine import packing
from distnoise.sites.guard.policy import Policy
from distnoise.sites.identity.signing import Identity, SignatureError
from distnoise.sites.messages.protocol import Call, Card, Code, Greeting, RefusedError


def contributors(cards: Sequence[Card]) -> list[Card]:
    """The sites whose rows enter the totals. The others only listen. Every party works this out for itself."""
    able = [card for card in cards if card.people >= card.min_rows]
    while len(safe := [card for card in able if _is_hidden(card, able)]) < len(able):
        able = safe
    return able if any(card.people >= card.min_site for card in able) else []


def _is_hidden(card: Card, pool: Sequence[Card]) -> bool:
    peers = [other.people for other in pool if other.site != card.site]
    if card.people >= card.min_pool:
        return True
    # A peer can take its own part out of a total, so the rest must be large without any one of them.
    people = card.people + sum(peers)
    return len(peers) >= 2 and people >= card.min_pool and 2 * (people - max(peers)) >= card.min_pool


def share_of(people: int, pool: Sequence[Card]) -> float:
    return people / max(sum(card.people for card in pool), people, 1)


def job_seed(seed: int, cards: Sequence[Card]) -> int:
    """A new snapshot anywhere draws new folds and trees, so that two jobs' sums do not subtract leaf by leaf."""
    return seed + sum(card.snapshot for card in cards)


def signed(card: Card, call: Call, identity: Identity) -> Greeting:
    return Greeting(card, identity.certificate, identity.sign(_statement(card, call)))


def _statement(card: Card, call: Call) -> bytes:
    return packing.encode(("distnoise greeting", call.job, call.terms, card))


def verified(call: Call, own: Card, identity: Identity, policy: Policy) -> list[Card]:
    """The roster's cards. Each must be signed for this job by the site that it names, and by a pinned key if any."""
    cards = [greeting.card for greeting in call.roster]
    if [card.site for card in cards] != sorted(set(call.sites)):
        raise RefusedError(Code.UNKNOWN_PEER, "the roster does not match the job's sites")
    if own not in cards:
        raise RefusedError(Code.CHANGED, "the roster does not have this site's greeting as it is now")
    for greeting in call.roster:
        site = greeting.card.site
        try:
            key = identity.verify(site, greeting.certificate, greeting.signature, _statement(greeting.card, call))
        except SignatureError as error:
            raise RefusedError(Code.UNKNOWN_PEER, f"the greeting of site {site!r:.70}: {error}") from None
        if policy.peers is not None and site != own.site and policy.peers.get(site, "").lower() != key:
            raise RefusedError(Code.UNKNOWN_PEER, f"the policy's peers do not have site {site!r:.70} with key {key}")
    return cards
