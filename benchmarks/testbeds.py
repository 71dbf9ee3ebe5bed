"""The four test beds of cooperative coevolution, each beside one population with the same evaluations."""

import argparse

import numpy as np
import scipy.stats

import memejax as mj
from benchmarks.common import describe_machine, print_header, print_row
from memejax.problems import ecosystems


def run(bed, algorithm, seed, max_evals, **settings):
    return mj.minimize(
        bed.loss,
        bed.space,
        algorithm=algorithm,
        seed=seed,
        max_evals=max_evals,
        progress=False,
        dtype="float32",
        **settings,
    )


def against_rival(name, bed, seeds, max_evals):
    ours, theirs = ([run(bed, each, seed, max_evals).fun for seed in seeds] for each in (bed.algorithm, bed.rival))
    print_row(name, np.mean(ours), np.mean(theirs), float(scipy.stats.mannwhitneyu(ours, theirs).pvalue))


def functions(seeds):
    print_header("Function", "Mean, species", "Mean, one GA", "p")
    for name in ecosystems.CODED_FUNCTIONS:
        against_rival(name, mj.problems.coded_function(name), seeds, 100_000)


def rules(seeds):
    print_header("Rule learning", "Mean, two species", "Mean, one GA", "p")
    against_rival("forager", mj.problems.forager(), seeds[:20], 10_000)


def cover(seeds):
    print_header("Niches and species", "Mean match, species", "Mean match, one GA", "Gain")
    for niches in (2, 4, 8):
        targets = mj.problems.niche_targets(niches)
        several, one = (mj.problems.string_cover(targets, species) for species in (niches, 1))
        pairs = (several, several.algorithm), (one, one.rival)
        ours, theirs = (-np.mean([run(*pair, seed, 50_000).fun for seed in seeds[:10]]) for pair in pairs)
        print_row(niches, ours, theirs, ours - theirs)
    targets = mj.problems.schema_targets(seeds[0])
    bed = mj.problems.string_cover(targets, 8, emergent=True)
    shares = [mj.problems.cover_shares(run(bed, bed.algorithm, seed, 30_000).x, targets) for seed in seeds]
    counts = np.bincount([int((own >= 5).sum()) for own in shares])
    print("\nRuns that end with 0, 1, 2... species that contribute 5 or more:", counts.tolist())


def spirals(seeds):
    bed, (points, classes) = mj.problems.two_spirals(), mj.problems.spiral_points()
    print_header("Seed", "Points right", "Units", "Evaluations", "Seconds")
    for seed in seeds[:10]:
        result = run(bed, bed.algorithm, seed, 2_000_000, target=0)
        right = int((classes * mj.problems.cascade(result.x, points) > 0).sum())
        print_row(seed, right, result.x["alive"].sum(), f"{result.nfev:,}", result.seconds)


BEDS = {each.__name__: each for each in (functions, cover, spirals, rules)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beds", nargs="+", choices=BEDS, default=list(BEDS))
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args()
    describe_machine()
    for name in options.beds:
        BEDS[name](range(options.first_seed, options.first_seed + options.seeds))
        print()


if __name__ == "__main__":
    main()
