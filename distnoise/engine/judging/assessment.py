"""What a job found out about a label column's noise, and the limits that this sets on every method's verdicts."""

from distnoise.engine.messages import Fact
from distnoise.engine.verdicts import RELABEL, REVIEW, Verdicts
from distnoise.models.kernel import Array
from distnoise.models.noise.overlap import ScoreScale

ORIGINS = ("judged", "observed")


class Assessment(Fact, frozen=True):
    origin: str | None
    scale: ScoreScale | None = None
    """None where scores are not probabilities."""
    safe: Array | None = None
    """(predicted class, given label): whether such a flag may change the label. None if nothing was judged."""
    proved_share: float = 0.0
    """Of the noise that the models claim."""
    margins: tuple[float, float] | None = None
    """If given, the range of any rows' noise rate is from this share of the estimate to this much above it."""

    def withhold_guesses(self, verdicts: Verdicts, labels: Array) -> None:
        """Turn each change that is not safe into `review`. The row stays flagged."""
        if self.origin == "observed":
            verdicts.actions[verdicts.actions >= RELABEL] = REVIEW
        elif self.safe is not None:
            verdicts.actions[(verdicts.actions == RELABEL) & ~self.safe[verdicts.predicted, labels.clip(0)]] = REVIEW
