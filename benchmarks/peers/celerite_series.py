"""Time one likelihood of a sum of oscillators in celerite2: its factorisation and its solve."""

import json
import sys
import time

import celerite2
import numpy as np
from celerite2.terms import SHOTerm

from common import best_time

path, oscillators, clock = sys.argv[1:]
t, y, errors = np.load(path)
first, second = (SHOTerm(sigma=sigma, rho=period, Q=quality) for sigma, period, quality in json.loads(oscillators))
process = celerite2.GaussianProcess(first + second)


def likelihood():
    process.compute(t, yerr=errors)
    return process.log_likelihood(y)


print(json.dumps({"value": likelihood(), "seconds": best_time(likelihood, 7, getattr(time, clock))}))
