"""Every job. To measure one contender in this process: python -m benchmarks.jobs JOB CONTENDER"""

import json
import sys

from benchmarks import boosting, declared, factorization, kernels, logistic, multilevel, naive_bayes
from benchmarks.harness import measure

JOBS = (
    logistic.JOBS
    | multilevel.JOBS
    | declared.JOBS
    | naive_bayes.JOBS
    | factorization.JOBS
    | kernels.JOBS
    | boosting.JOBS
)

if __name__ == "__main__":
    print(json.dumps(measure(JOBS[sys.argv[1]], sys.argv[2])))
