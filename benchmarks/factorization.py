"""Matrix factorization on MovieLens 1M: fit, then predict the held-out tenth."""

import functools

import numpy as np
import scipy.sparse as sp

from benchmarks.datasets import ratings
from benchmarks.harness import OURS, Job

RANK, SWEEPS, BURN_IN = 32, 60, 10


def ours(**settings):
    import bayesml as bm

    return lambda data: bm.MatrixFactorization(**settings).fit(*data[:2]).predict(data[2])


def ours_briefly():
    """As few sweeps as reach the peers' error."""
    import bayesml as bm

    return ours(rank=RANK, method=bm.inference.MCMC(draws=45, warmup=15, chains=1))


def smurff(rank=RANK, sweeps=SWEEPS, burn_in=BURN_IN):
    import smurff

    def run(data):
        X, y, X_test, _ = data
        shape = np.maximum(X.max(), X_test.max()).to_numpy() + 1
        centre, cells = y.mean(), np.ravel_multi_index(X_test.to_numpy().T, shape)
        session = smurff.TrainSession(
            ["normal", "normal"], num_latent=rank, burnin=burn_in, nsamples=sweeps - burn_in, num_threads=2, seed=0
        )
        train = sp.coo_matrix((y - centre, X.to_numpy().T), shape)
        test = sp.coo_matrix((np.ones(len(X_test)), X_test.to_numpy().T), shape)
        session.addTrainAndTest(train, test, smurff.AdaptiveNoise(1.0, 10.0))
        found = {np.ravel_multi_index(tuple(cell.coords), shape): cell.pred_avg for cell in session.run()}
        return np.clip(centre + np.array([found[cell] for cell in cells]), y.min(), y.max())

    return run


def myfm(rank=RANK, sweeps=SWEEPS, burn_in=BURN_IN):
    import myfm
    from sklearn.preprocessing import OneHotEncoder

    def run(data):
        X, y, X_test, _ = data
        encoder = OneHotEncoder(handle_unknown="ignore").fit(X)
        groups = [len(levels) for levels in encoder.categories_]
        model = myfm.MyFMRegressor(rank=rank, random_seed=0)
        model.fit(encoder.transform(X), y, n_iter=sweeps, n_kept_samples=sweeps - burn_in, group_shapes=groups)
        return np.clip(model.predict(encoder.transform(X_test), n_workers=2), y.min(), y.max())

    return run


def surprise():
    import surprise

    def run(data):
        X, y, X_test, _ = data
        table = surprise.Dataset.load_from_df(X.assign(rating=y), surprise.Reader(rating_scale=(y.min(), y.max())))
        model = surprise.SVD(random_state=0).fit(table.build_full_trainset())
        return np.array([model.predict(user, item).est for user, item in X_test.to_numpy().tolist()])

    return run


def rmse(predicted, data):
    return np.sqrt(np.mean((predicted - data[3]) ** 2))


split = functools.partial(ratings, "movielens_1m")
JOBS = {
    "factorization-posterior": Job(
        split, {OURS: ours_briefly, "bayesml, defaults": ours, "SMURFF": smurff, "myFM": myfm}, rmse, "RMSE"
    ),
    "factorization-map": Job(split, {OURS: functools.partial(ours, method="map"), "Surprise": surprise}, rmse, "RMSE"),
}
