"""The coordinator's side: rounds of inducing and voting, until few rows are flagged."""

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from distnoise.engine.job import Job
from distnoise.methods.base import Findings, Method, cannot_judge
from distnoise.methods.partitioning.judge import ReplayRounds
from distnoise.methods.partitioning.rounds import CheckSignal, CountVotes, InduceRules, RoundRules, SetAside
from distnoise.methods.partitioning.subsets import assign_subsets
from distnoise.methods.partitioning.voting import Ranking, Scheme, best_rules, rules_above, set_aside_quotas
from distnoise.methods.shared.checks import NO_SIGNAL, accuracy_beats_chance, require_fair_mix, spare_tiny_classes
from distnoise.models.kernel import Array
from distnoise.models.trees.rule_lists import no_rules

Share = Annotated[float, Meta(ge=0, le=1)]


class Partitioning(Method, frozen=True, kw_only=True):
    name = "partitioning"
    sample_rows = 300_000

    subsets: Annotated[int, Meta(ge=2, le=100)] = 4
    scheme: Scheme = "majority"
    selection: Literal["best-l", "threshold"] = "best-l"
    theta: Annotated[float, Meta(gt=0, le=100)] = 0.7
    ranking: Ranking = "confidence"
    min_precision: Share = 0.5
    min_coverage: Annotated[int, Meta(ge=1)] = 4
    set_aside: Share = 0.5
    stop_share: Share = 0.01
    quiet_rounds: Annotated[int, Meta(ge=1)] = 3
    max_rounds: Annotated[int, Meta(ge=1, le=40)] = 20

    def learn(self, job: Job) -> Findings:
        require_fair_mix(job, "the Partitioning Filter", "Use the method committee, which pools its counts.")
        subsets = assign_subsets(job.partitions, self.subsets)
        job.publish(subsets)
        reshuffled = subsets.count > len(subsets.by_store)
        few = int(self.stop_share * job.class_counts.sum())
        rounds: list[dict[str, int]] = []
        for number in range(self.max_rounds):
            induced = job.ask(InduceRules(number)).by_number
            lists = [induced.get(subset) or no_rules() for subset in range(subsets.count)]
            good = self._good_rules([rules for rules, _ in lists])
            job.publish(RoundRules(number, lists, good, self.scheme))
            if number == 0 and not _has_signal(job):
                return cannot_judge(job, f"with the subsets' good rules {NO_SIGNAL}")
            reply = job.ask(CountVotes(number))
            flagged, undisputed = int(reply["flagged"]), reply["undisputed_by_class"].values
            rounds.append({"rules": len(good), "good_rules": int(good.sum()), "flagged": flagged})

            latest = [past["flagged"] for past in rounds[-self.quiet_rounds :]]
            if (len(latest) == self.quiet_rounds and max(latest) <= few) or not (flagged or reshuffled):
                break
            if number + 1 < self.max_rounds:
                quotas = set_aside_quotas(flagged, undisputed, self.set_aside)
                job.publish(SetAside(number, quotas / np.maximum(undisputed, 1)))
        else:
            if flagged > few:
                job.warn(f"The filter was still flagging rows when it reached max_rounds={number + 1}.")
        spare_tiny_classes(job)
        job.publish(ReplayRounds(int(np.argmax(job.class_counts))))
        return Findings(details={"scheme": self.scheme, "subsets": subsets.count, "rounds": rounds})

    def _good_rules(self, lists: list[Array]) -> Array:
        good = rules_above(lists, self.min_precision, self.min_coverage)
        if self.selection == "best-l":
            good &= best_rules(lists, self.theta, self.ranking)
        return good


def _has_signal(job: Job) -> bool:
    reply = job.ask(CheckSignal())
    return accuracy_beats_chance(int(reply["right"]), reply["given"].values, reply["predicted"].values)
