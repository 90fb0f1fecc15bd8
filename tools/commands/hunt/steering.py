"""Chooses what to try, by the passes, emitters and PTX instructions that have had least."""

import dataclasses
import random
import re
from collections.abc import Collection, Sequence

from hlo_lit._hlo import hlo_text

from .generator import modules, mutations
from .jobs import EMITTER, PTX
from .plans import HuntedPlatform, TrialPlan

# A module is kept to breed from if it is among the last few whose rarest pass, emitter or
# instruction was the same.
_MOST_KEPT = 2
_LONGEST_KEPT = 6_000  # Characters.
_FORGETTING = 0.02
_MOST_BOOST = 4
# The platform's own, and those of one device, partitions and replicas. A module takes several
# times as long on a GPU, which has the most passes for collectives, and the same partitioner.
_SHARES = {"cpu": (3, (15, 4, 1)), "cuda": (1, (16, 1, 3))}
# Less for what has no dimensions to get wrong or takes few values, and more for what stands for
# many opcodes or types.
_WEIGHTS = {**dict.fromkeys(modules.ELEMENTWISE, 0.6), **dict.fromkeys(modules.ROUTINES, 0.25)}
_WEIGHTS |= {"elementary": 4, "convert": 1.5}
# Words that say nothing of what a pass works on.
_VAGUE = {"all", "and"}


@dataclasses.dataclass
class Experience:
    """All that steering has learnt. It survives JSON."""

    # How many modules have reached each pass, emitter and PTX instruction.
    changes: dict[str, int] = dataclasses.field(default_factory=dict)
    scores: dict[str, float] = dataclasses.field(default_factory=dict)  # By kind or mutation.
    kept: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # By their rarest.

    def reached(self, prefix: str = "") -> dict[str, int]:
        """Those of the changes that are of a kind in `jobs`, or by default of passes."""
        return {
            name.removeprefix(prefix): times
            for name, times in sorted(self.changes.items())
            if (name.startswith(prefix) if prefix else not name.startswith((EMITTER, PTX)))
        }

    def learn(self, plan: TrialPlan, module: str, reached: Collection[str]) -> None:
        """An operation or a mutation scores by the rarest thing that its modules reach."""
        for name in reached:
            self.changes[name] = self.changes.get(name, 0) + 1
        if not reached:
            return
        rarest = min(sorted(reached), key=self.changes.__getitem__)
        # As a share of the commonest, so that scores do not fade as the hunt goes on.
        reward = min(max(self.changes.values()) / self.changes[rarest], 100)
        for each in (*plan.kinds, *plan.mutations):
            old = self.scores.get(each, reward)
            self.scores[each] = old + _FORGETTING * (reward - old)
        if len(module) <= _LONGEST_KEPT:
            own = self.kept.setdefault(f"{plan.flags[0]} {rarest}", [])
            own[:] = [*own, module][-_MOST_KEPT:]


class Steering:
    def __init__(
        self,
        memory: Experience,
        machines: Sequence[HuntedPlatform],
        passes: set[str],
        seeds: Sequence[str],
    ) -> None:
        self._memory, self._machines, self._seeds = memory, machines, seeds
        self._words = {each: _words(each) for each in passes}

    def plan(self, seed: str) -> TrialPlan:
        rng = random.Random(f"plan {seed}")
        machine = rng.choices(self._machines, [_SHARES[m.platform][0] for m in self._machines])[0]
        platform = f"--platform={machine.platform}"
        sought = {w for p, own in self._words.items() if p not in self._memory.changes for w in own}

        def draw(choices: Collection[str], count: int) -> list[str]:
            weights = self._weights(choices, sought)
            return list(dict.fromkeys(rng.choices(list(choices), weights, k=count)))

        parent = self._parent(rng, platform)
        devices = rng.choices(("one", "partitions", "replicas"), _SHARES[machine.platform][1])[0]
        replicas = rng.choice((2, 4)) if devices == "replicas" and not parent else 1
        kinds = draw(modules.OPERATIONS, rng.randint(2, 5))
        kinds += draw(modules.COLLECTIVES, 3 if replicas > 1 else 0)
        # Arithmetic joins the other operations in nearly every program.
        kinds += (each for each in ("add", "multiply") if rng.random() < 0.2)
        changes = draw(mutations.OF_BODIES, rng.randint(1, 2) if parent else 0)
        stablehlo = rng.random() < (0.5 if devices == "partitions" else 0.15)
        if not stablehlo and rng.random() < 0.1:
            changes.append("tuple")
        if devices == "partitions":
            changes.append("shardy" if stablehlo else "spmd")
        changes += (
            each for each, share in (("layout", 0.15), ("alias", 0.3)) if rng.random() < share
        )
        target = rng.choice(machine.targets)
        flags = [f"--target={target}"] if rng.random() < 0.5 else []
        opcodes = {hlo_text.outline(line)[1] for line in parent.splitlines()}
        present = {*kinds, *("conv" if each == "convolution" else each for each in opcodes)}
        for kind, own in machine.flags.items():
            if not kind or kind in present:
                flags += (each for each in own if rng.random() < (0.4 if kind else 0.1))
        return TrialPlan(seed, parent, kinds, replicas, changes, [platform, *flags], stablehlo)

    def _parent(self, rng: random.Random, platform: str) -> str:
        chance, memory = rng.random(), self._memory
        if chance < 0.2 and self._seeds:
            return rng.choice(self._seeds)
        keys = [each for each in memory.kept if each.startswith(f"{platform} ")]
        if chance < 0.7 or not keys:
            return ""
        weights = [memory.changes[each.partition(" ")[2]] ** -0.5 for each in keys]
        return rng.choice(memory.kept[rng.choices(keys, weights)[0]])

    def _weights(self, choices: Collection[str], sought: set[str]) -> list[float]:
        """More for a good score, and for a word in common with a pass that has changed nothing."""
        scores = [self._memory.scores.get(each) for each in choices]
        known = [each for each in scores if each]
        mean = sum(known) / len(known) if known else 1
        return [
            (1 + min((score or mean) / mean, _MOST_BOOST))
            * (1.5 if _words(name) & sought else 1)
            * _WEIGHTS.get(name, 1)
            for name, score in zip(choices, scores, strict=True)
        ]


def _words(name: str) -> set[str]:
    return set(re.findall("[a-z]+", name)) - _VAGUE
