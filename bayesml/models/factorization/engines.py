"""The factorization's engines: a point estimate, and a run of the Gibbs sampler from its plan to its verdict."""

import math

import numpy as np

from bayesml.inference.diagnostics import MAX_RELATIVE_ERROR, Monitored, Verdict, judge
from bayesml.inference.methods import MCMC, Method, PointMethod
from bayesml.inference.problem import Problem
from bayesml.inference.sampling import BYTES_PER_NUMBER, CHAINS, Plan, sampled
from bayesml.models.factorization.equations import NormalEquations, Ratings, VectorPrior
from bayesml.models.factorization.marginal import groups_by_length
from bayesml.models.factorization.point import descend
from bayesml.models.factorization.posterior import Factors, Side
from bayesml.models.factorization.priors import SIDES, FactorizationPriors
from bayesml.models.factorization.sampler import GibbsChain, sparse_sides
from bayesml.models.factorization.state import FactorizationState
from bayesml.models.factorization.sweeps import Factorization, StandardizedRatings
from bayesml.numerics.memory import require_room
from bayesml.numerics.progress import progress_bar
from bayesml.parameters import Layout, Parameter
from bayesml.posterior import Posterior

LEAST_NORM = "an id with fewer ratings than unknowns has the least-norm solution, which fits its ratings exactly"
STILL_FALLING = "The objective was still falling at the last sweep. Use a tighter prior or a lower rank."
NOTABLE_GAIN = 1e-4  # of the ratings' variance, for each rating; a smaller last gain barely moves a prediction

# A default run visits about BUDGET ratings, which takes seconds. A sweep's fixed cost counts as SWEEP_COST of them.
BUDGET, SWEEP_COST, LEAST_SWEEPS, MOST_SWEEPS = 3.5e7, 3e4, 120, 1200
COLLAPSED_COST, COLLAPSED_SWEEP_COST = 4, 1.5e4  # what a collapsed side adds, for each rating and in all
# Each chain pays for its own warm-up, so a short run has fewer of them.
SWEEPS_FOR_ALL_CHAINS, SWEEPS_FOR_TWO_CHAINS = 1000, 400
WARMUP_SHARE, LEAST_WARMUP, LEAST_DRAWS = 1 / 8, 20, 50  # of each chain's sweeps
MAX_GROWTH = 4  # of a default run that has not converged. Past that it wants a better model, not more time.
SMALL_NOISE = 0.1  # of the ratings' spread. A rating then outweighs the prior a hundredfold: coordinates move slowly.
KEPT_BYTES, LEAST_KEPT = 2**30, 10  # a default run thins to this size, but keeps enough draws for an error bar
RATED_PAIRS, RANDOM_PAIRS = 100, 200  # monitored; enough that their worst twentieth is more than a few
WIDEST = 3  # times the ratings' spread. A learned prior follows that spread, so no sound predictive sd is far above it.
MONITORED = "monitored pairs"  # the axis of their predictions


def fit_point(priors: FactorizationPriors, problem: Problem) -> Posterior:
    """The MLE, or the MAP estimate under given priors."""
    assert isinstance(problem.method, PointMethod)
    data, is_mle = StandardizedRatings(priors, problem.data), problem.method.name == "mle"
    state, dtype = problem.state_as(FactorizationState), np.float64 if is_mle else data.map_dtype
    current = Factorization(data, dtype, problem.rng, state.tables if state else None)
    if is_mle:  # flat, except for the entry that is always 1
        current.priors = [VectorPrior(mean * (var == 0), np.where(var > 0, np.inf, 0)) for mean, var in current.priors]
    findings = descend(current, is_mle, by_sgd=problem.method.solver == "sgd")
    sides = [
        Side(table[:-1, None].astype(float), prior.mean[None], prior.variance[None], len(table) - 1)
        for table, prior in zip(current.tables, current.priors, strict=True)
    ]
    factors = _factors(problem, data, sides, np.full((1, 1), current.noise), np.empty((2, 0), int))
    if is_mle:  # its likelihood often keeps rising without limit
        return Posterior(factors, "mle", findings | {"note": LEAST_NORM})
    is_far = not findings["converged"] and findings["last gain"] > NOTABLE_GAIN
    return Posterior(factors, "map", findings, doubts=(STILL_FALLING,) if is_far else ())


def fit_posterior(priors: FactorizationPriors, problem: Problem) -> Posterior:
    """Draws by Gibbs sampling. A default run that fails becomes the warm-up of another.

    Where the noise is small, the next run has both sides collapsed. Otherwise it is twice as long, or four times if
    twice could not be enough, since the Monte Carlo error falls as the root of the length.
    """
    if isinstance(problem.method, MCMC) and problem.method.asks_for_nuts:
        raise ValueError("A factorization is sampled by Gibbs sweeps, so leave out target_accept, max_depth and init.")
    data = StandardizedRatings(priors, problem.data)
    plan, n_ids = _plan(data.ratings, problem.method), sum(data.ratings.counts)
    draw_bytes = np.float32().nbytes * priors.width * n_ids
    room = max(KEPT_BYTES // (draw_bytes * plan.chains), LEAST_KEPT) if plan.may_extend else plan.draws
    n_kept = plan.chains * min(plan.draws, room)
    require_room(
        n_kept * (draw_bytes + BYTES_PER_NUMBER * (n_ids + RATED_PAIRS + RANDOM_PAIRS)),
        f"{n_kept:,} draws of {n_ids:,} users and items at rank {priors.rank}",
        'Ask for fewer with bm.inference.MCMC(draws=...), lower the rank, or use method="map".',
    )
    equations = NormalEquations.of_both_sides(data.ratings, np.float32)
    collapsed = {side: groups_by_length(data.ratings, side) for side in sparse_sides(data.ratings)}
    chains = [GibbsChain(data, equations, collapsed, problem.rng) for _ in range(plan.chains)]
    pairs, length, sweeps = _monitored_pairs(data.ratings, problem.rng), plan.draws, plan.warmup
    longest = min(room, MAX_GROWTH * plan.draws)
    with progress_bar("warming up", plan.chains) as bar:
        for chain in chains:
            chain.warm_up(plan.warmup)
            bar.update()
    while True:
        stride = math.ceil(length / room) | 1  # successive sweeps err in opposite directions; an even stride wastes it
        draws = max(length // stride, LEAST_KEPT)
        factors = _factors(problem, data, *_draw(chains, draws, stride), pairs)
        verdict, sweeps = _judge(factors, priors), sweeps + draws * stride
        if not verdict.doubts or length >= longest:
            findings = verdict.findings | {"sweeps": plan.chains * sweeps}
            return sampled(factors, "Gibbs", verdict._replace(findings=findings))
        if factors.noise.mean() < SMALL_NOISE * data.unit and len(collapsed) < len(SIDES):
            collapsed |= {side: groups_by_length(data.ratings, side) for side in (0, 1)}  # which the chains share
        else:
            shortfall = (float(verdict.findings["prediction_error"]) / MAX_RELATIVE_ERROR) ** 2
            length = min(length * (4 if shortfall > 2 else 2), MAX_GROWTH * plan.draws)
        del factors  # before the next draws take its room


def _plan(ratings: Ratings, method: Method) -> Plan:
    """The budget of sweeps, shared between the chains. Its `draws` are sweeps, until a default run thins them."""
    cost = ratings.total_weight + SWEEP_COST
    cost += len(sparse_sides(ratings)) * (COLLAPSED_COST * ratings.total_weight + COLLAPSED_SWEEP_COST)
    sweeps = int(np.clip(BUDGET / cost, LEAST_SWEEPS, MOST_SWEEPS))
    chains = CHAINS if sweeps >= SWEEPS_FOR_ALL_CHAINS else 2 if sweeps >= SWEEPS_FOR_TWO_CHAINS else 1
    if isinstance(method, MCMC):
        chains = method.chains or chains
    warmup = max(int(sweeps // chains * WARMUP_SHARE), LEAST_WARMUP)
    return Plan(chains, warmup, max(sweeps // chains - warmup, LEAST_DRAWS)).overridden_by(method)


def _monitored_pairs(ratings: Ratings, rng: np.random.Generator) -> np.ndarray:
    """Codes, as (2, pairs), of some rated pairs and of some that join the user of one rating to the item of another.

    The second kind are mostly unrated. They are what users ask for, and a chain can fit the first and be wild on them.
    """
    shares = None if ratings.weights is None else ratings.weights / ratings.total_weight
    rows = rng.choice(len(ratings.values), (2, RATED_PAIRS + RANDOM_PAIRS), p=shares)
    rows[1, :RATED_PAIRS] = rows[0, :RATED_PAIRS]
    return np.unique([ratings.codes[0][rows[0]], ratings.codes[1][rows[1]]], axis=1)


def _draw(chains: list[GibbsChain], draws: int, stride: int) -> tuple[list[Side], np.ndarray]:
    """The vectors of both sides, and the noise as (chain, draw), after every `stride` sweeps of each chain."""
    data, noise = chains[0].data, np.empty(len(chains) * draws)
    shape = len(noise), data.priors.width
    sides = [Side(np.empty((n, *shape), "f4"), np.empty(shape), np.empty(shape), n) for n in data.ratings.counts]
    with progress_bar("sampling", len(noise)) as bar:
        for draw in range(len(noise)):
            chain = chains[draw // draws]
            for _ in range(stride):
                chain.advance()
            for side, table, prior in zip(sides, chain.current.tables, chain.current.priors, strict=True):
                side.fitted[:, draw], side.prior_mean[draw], side.prior_variance[draw] = table[:-1], *prior
            noise[draw] = chain.current.noise
            bar.update()
    return sides, noise.reshape(len(chains), draws)


def _judge(factors: Factors, priors: FactorizationPriors) -> Verdict:
    """The verdict on the monitored predictions. A chain that has run away may not hide its error in its own spread."""
    draws = factors.draws()
    predictive_sd = np.sqrt(draws["prediction"].var((0, 1)) + np.mean(factors.noise**2))
    if priors.learned:
        known_noise = priors.noise if isinstance(priors.noise, float) else 0
        predictive_sd = np.minimum(predictive_sd, WIDEST * max(factors.unit, known_noise))
    return judge(draws, monitored=Monitored(draws["prediction"], predictive_sd))


def _factors(
    problem: Problem, data: StandardizedRatings, sides: list[Side], noise: np.ndarray, pairs: np.ndarray
) -> Factors:
    """The posterior's record. It reports the factors of a point, and in their place the predictions of draws."""
    is_point, columns, axes = isinstance(problem.method, PointMethod), problem.data.table.names, problem.data.axes
    users, items = (axes[name] for name in columns)
    axes[MONITORED] = [f"{users[user]}, {items[item]}" for user, item in pairs.T]
    parameters = {} if data.known_noise else {"noise": Parameter((), ())}
    for owner, column, side in zip(SIDES, columns, sides, strict=True):
        if f"{owner}_bias" in problem.model.prior:
            parameters[f"{owner}_bias"] = Parameter((side.count,), (column,))
        if is_point:
            parameters[f"{owner}_factors"] = Parameter((side.count, data.priors.rank), (column, None))
    if not is_point:
        parameters["prediction"] = Parameter(pairs.shape[1:], (MONITORED,))
    context, y = problem.context(Layout(parameters, axes)), problem.data.targets
    ends, seen, unit = (float(y.min()), float(y.max())), data.ratings.seen(), data.unit
    return Factors(context, (sides[0], sides[1]), noise * unit, data.priors.mean, unit, ends, seen, pairs, is_point)
