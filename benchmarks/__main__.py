import argparse
import json
import statistics

from benchmarks import boosting, declared, factorization, kernels, logistic, naive_bayes
from benchmarks.harness import OURS, measure, report

JOBS = logistic.JOBS | declared.JOBS | naive_bayes.JOBS | factorization.JOBS | kernels.JOBS | boosting.JOBS

parser = argparse.ArgumentParser(description="Time bayesml beside its peers. Run nothing else meanwhile.")
parser.add_argument("names", nargs="*", default=[""], help=f"prefixes of: {', '.join(JOBS)}")
parser.add_argument("--without", nargs="*", default=[], help="prefixes of the peers to leave out")
parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
options = parser.parse_args()

if options.measure:
    print(json.dumps(measure(JOBS[options.measure[0]], options.measure[1])))
else:
    gallery = {}
    for name, job in JOBS.items():
        if name.startswith(tuple(options.names)):
            contenders = [c for c in job.contenders if c == OURS or not c.startswith(tuple(options.without))]
            for peer, ratios in report(name, job, contenders).items():
                if name in declared.JOBS:
                    gallery.setdefault(peer, {})[name] = ratios
    for peer, found in gallery.items():
        for place, when in enumerate(("cold", "warm")):
            ratios = {name: pair[place] for name, pair in found.items()}
            worst = min(ratios, key=ratios.get)
            mean = statistics.geometric_mean(ratios.values())
            print(f"\n{when} against {peer}: geometric mean {mean:.1f}x, worst {ratios[worst]:.1f}x on {worst}")
