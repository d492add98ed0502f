"""For each operator that the models use, a profile without it; then random sets of them, and a small NPU.

python -m tests.lowering [--models NAME ...] [--operators OP ...] [--parts single sets npu] [--each N]
"""

import argparse
import random
import sys
import time
from collections import Counter, defaultdict

from .sweep import CACHE, CORE, operators, subject


def names():
    if not (index := CACHE / "models.txt").exists():
        from . import models

        CACHE.mkdir(parents=True, exist_ok=True)
        index.write_text("\n".join(models.names()))
    return index.read_text().split()


def single(subjects, options):
    users = defaultdict(list)
    for name in sorted(subjects, key=lambda name: len(subjects[name].model.graph.node)):
        for operator in operators(subjects[name].model):
            users[operator].append(name)
    for operator in options.operators or sorted(users):
        for name in users[operator][: options.each]:
            yield operator, name, subjects[name].without([operator])


def sets(subjects, options):
    for seed in range(options.seed, options.seed + options.sets):
        draw = random.Random(seed)
        name = draw.choice(sorted(subjects))
        used = sorted(operators(subjects[name].model) - CORE)
        lacking = draw.sample(used, min(draw.randint(2, 6), len(used)))
        yield "+".join(lacking), name, subjects[name].without(lacking)


def npu(subjects, options):
    return (("npu", name, x.on_npu(name)) for name, x in subjects.items())


def main():
    parts = {part.__name__: part for part in (single, sets, npu)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+")
    parser.add_argument("--operators", nargs="+")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--each", type=int, help="at most so many models for an operator, the smallest first")
    parser.add_argument("--sets", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="also list what is right")
    options = parser.parse_args()
    subjects, total = {name: subject(name) for name in options.models or names()}, Counter()
    for part in options.parts:
        kinds, start = defaultdict(list), time.process_time()
        for lacking, name, outcome in parts[part](subjects, options):
            kinds[lacking].append(outcome.kind)
            if outcome.kind != "right" or options.verbose:
                seconds = time.process_time() - start
                print(
                    f"{outcome.kind}: {lacking} in {name} ({seconds:.1f} s): {outcome.note[:300]}", flush=True
                )
            start = time.process_time()
        total += (counts := Counter(kind for found in kinds.values() for kind in found))
        print(f"{part}: {', '.join(f'{n} {kind}' for kind, n in counts.most_common())}")
        if part == "single":
            short = {
                name: f"{x.count('right')} of {len(x)}" for name, x in kinds.items() if set(x) != {"right"}
            }
            print(f"{len(kinds) - len(short)} of {len(kinds)} operators always convert. The others: {short}")
    sys.exit(bool(total["wrong"] + total["broken"]))


if __name__ == "__main__":
    main()
