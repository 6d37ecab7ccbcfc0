"""A map from latent values that suit one set of scales to values that suit another, which removes their funnel.

Near the mode, an effect's rows act as one Gaussian observation, of precision d and natural mean b. Under a prior
N(μ, σ²) the effect then has the precision p = d + 1 / σ² and the mean m = (b + μ / σ²) / p. The map keeps its standard
score, √p (u - m), as σ changes (Tan 2021). So it is centred where data are rich and non-centred where they are poor.
Correlated effects are taken in turn, each with the prior that the earlier ones leave it.

A group of few levels is first rotated to directions that are uncorrelated in the posterior, such as the levels' mean,
which the intercept hides from the data. All other latent values then follow by their regression on that group.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from bayesml.models.multilevel.design import Term
from bayesml.models.multilevel.marginal import FormulaConditional
from bayesml.numerics.arrays import Array

FEW_EFFECTS = 128  # in one term. Its regression costs so many multiplications for each latent value.
FEW_ELIMINATED = 32  # in the largest group, whose levels are otherwise kept apart for importance sampling


class TermMap(eqx.Module):
    """The map of one term's effects. A smooth counts as a group with one effect at each level."""

    name: str = eqx.field(static=True)
    span: tuple[int, int] = eqx.field(static=True)
    root: Array  # of the prior covariance, at the reference scales
    centre: Array  # of the effects, as (levels, width)
    information: Array  # d, for each
    rotation: Array | None  # of the levels
    response: Array | None  # of every latent value to the rotated effects

    @classmethod
    def of(cls, conditional: FormulaConditional, term: Term) -> TermMap:
        span, width = conditional.design.spans[term.name], 1 if term.codes is None else term.width
        root = conditional.natural.roots[term.name][:width, :width]
        centre = (conditional.mode + conditional.shift)[span].reshape(-1, width)
        is_eliminated = span.stop <= conditional.design.arrow.edge
        if term.codes is not None and term.size > (FEW_ELIMINATED if is_eliminated else FEW_EFFECTS):
            information = conditional.information(term).reshape(centre.shape)
            return cls(term.name, (span.start, span.stop), root, centre, information.clip(0), None, None)
        units = np.zeros((conditional.design.size, term.size))
        units[span] = np.eye(term.size)
        covariances = conditional.spread(conditional.factor.root_transposed_times(units))
        own = covariances[span].reshape(2 * centre.shape)
        rotation = np.linalg.eigh(np.einsum("iaja,a->ij", own, 1 / np.sum(root**2, 1)))[1]
        blocks = np.einsum("ik,iajb,jk->kab", rotation, own, rotation, optimize=True)
        information = np.diagonal(np.linalg.inv(blocks) - np.linalg.inv(root @ root.T), 0, 1, 2)
        response = covariances @ np.linalg.solve(covariances[span], np.kron(rotation, np.eye(width)))
        return cls(
            term.name, (span.start, span.stop), root, rotation.T @ centre, information.clip(0), rotation, response
        )

    def effects(self, latents: jax.Array) -> jax.Array:
        return latents[slice(*self.span)].reshape(self.centre.shape)

    def __call__(self, latents: jax.Array, root: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The latent values under the covariance with this root, and the log determinant of the map."""
        before = self.effects(latents) if self.rotation is None else self.rotation.T @ self.effects(latents)
        after, log_determinant = [], jnp.zeros(())
        old_scores, centre_scores, scores = (_Scores(part) for part in (self.root, self.root, root))
        for place, (information, centre, old) in enumerate(
            zip(self.information.T, self.centre.T, before.T, strict=True)
        ):
            old_prior, prior = self.root[place, place] ** -2, root[place, place] ** -2
            old_precision, precision = information + old_prior, information + prior
            natural_mean = old_precision * centre - old_prior * centre_scores.expected()
            old_mean = (natural_mean + old_prior * old_scores.expected()) / old_precision
            stretch = jnp.sqrt(old_precision / precision)
            after.append((natural_mean + prior * scores.expected()) / precision + stretch * (old - old_mean))
            log_determinant += jnp.log(stretch).sum()
            for earlier, value in ((old_scores, old), (centre_scores, centre), (scores, after[-1])):
                earlier.add(value)
        moved = jnp.stack(after, 1)
        if self.response is None:
            return latents.at[slice(*self.span)].set(moved.ravel()), log_determinant
        return latents + self.response @ (moved - before).ravel(), log_determinant

    def prior_energies(self, latents: jax.Array, root: jax.Array) -> jax.Array:
        """For each level, and without its constant."""
        scores, energy = _Scores(root), jnp.zeros(())
        for place, values in enumerate(self.effects(latents).T):
            energy += scores.add(values) ** 2 / 2 + jnp.log(root[place, place])
        return energy


class _Scores:
    """Forward substitution by a covariance's root, for all levels at once and one effect at a time."""

    def __init__(self, root: Array) -> None:
        self._root, self._found = root, list[Array]()

    def expected(self) -> Array | int:
        """The prior mean of the next effect, given those before."""
        return sum(self._root[len(self._found), place] * score for place, score in enumerate(self._found))

    def add(self, values: Array) -> Array:
        place = len(self._found)
        self._found.append((values - self.expected()) / self._root[place, place])
        return self._found[-1]
