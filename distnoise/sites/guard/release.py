"""The way out of a site for one job: every reply is screened, and its sums are masked."""

import hashlib
from collections.abc import Sequence
from typing import Any

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from distnoise.engine import packing
from distnoise.engine.catalogue import Sealed
from distnoise.engine.replies import ByPlace, Flags
from distnoise.sites.guard.disclosure import Limits, screen
from distnoise.sites.guard.masks import Masks
from distnoise.sites.guard.policy import Policy
from distnoise.sites.guard.roster import contributors, share_of
from distnoise.sites.messages import outline, wire
from distnoise.sites.messages.protocol import Call, Card, Code, Masked, RefusedError


class Release:
    def __init__(self, call: Call, own: Card, cards: Sequence[Card], key: X25519PrivateKey, policy: Policy) -> None:
        self.pool = contributors(cards)
        self.contributes = own in self.pool
        self._policy, leaf = policy, policy.own_leaf(share_of(own.people, self.pool))
        self._limits = Limits(policy.min_rows, leaf, is_large=own.people >= policy.min_site)
        self._masks = Masks(own.site, key, self.pool)
        self._told = hashlib.sha256(packing.encode((call.job, call.terms, cards)))

    def note(self, fact: Sealed) -> None:
        self._told.update(packing.encode(fact))

    def question(self, call: Call) -> str:
        """A digest of all that the site has been told, and of what it is asked now."""
        digest = self._told.copy()
        digest.update(packing.encode((call.action, call.outline)))
        return digest.hexdigest()

    def release(self, reply: Any, call: Call) -> tuple[wire.Node | Masked, Any]:
        """What leaves, and the same without its masks for the audit log."""
        if not self.contributes:
            reply = outline.nested(own for own in outline.flattened(reply) if type(own[1]) in (ByPlace, Flags))
        reply = screen(reply, self._limits)
        if not self.contributes:
            return wire.to_node(reply), reply
        parts = dict(outline.flattened(reply))
        summed = {path: part for path, part in parts.items() if isinstance(part, (*outline.SUMMED, dict))}
        slots = self._outline([outline.slot_of(*own) for own in summed.items()], call.outline)
        counts, sums = outline.to_vectors(summed, slots, sum(card.people for card in self.pool))
        self._masks.add_to([counts, sums], hashlib.sha256(packing.encode((self.question(call), slots))).digest())
        in_the_open = outline.nested(own for own in parts.items() if own[0] not in summed)
        return Masked(wire.to_node(in_the_open), slots, counts, sums), reply

    def _outline(self, own: list[outline.Slot], agreed: list[outline.Slot] | None) -> list[outline.Slot]:
        try:
            slots = own if agreed is None else outline.union([agreed, own])
            counts, sums = outline.sizes_of(slots)
        except (ValueError, IndexError) as error:
            raise RefusedError(Code.MALFORMED, f"the outline does not fit: {error}") from None
        if 4 * counts + 8 * sums > self._policy.max_bytes:
            raise RefusedError(Code.TOO_LARGE, "the reply would be over the policy's max_megabytes")
        return slots
