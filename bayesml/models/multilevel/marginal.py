"""A formula's latent values, integrated out by eliminating its largest group.

The predictors are f = Z x + an offset. The latent values x are the effects, and for a posterior the coefficients too.
With the rows' loss ℓ(f), of curvature W, and the prior's precision P, the energy is ℓ + xᵀ P x / 2 and its Hessian is
H = Zᵀ W Z + P. For a term with J levels and the covariance Λ Λᵀ, the gradient of the marginal energy is

    Λᵀ ∂M/∂Λ = J I - Λ⁻¹ S Λ⁻ᵀ,    where S sums E[u uᵀ] over the levels, to the order of Laplace's method.
"""

from functools import cached_property

import numpy as np

from bayesml.inference.marginal import CUBES_PER_ROW, latent_mode
from bayesml.inference.problem import Problem
from bayesml.models.multilevel.coding import INTERCEPT
from bayesml.models.multilevel.design import LatentDesign, Term
from bayesml.models.multilevel.formula import Formula
from bayesml.models.multilevel.population import Natural, Population
from bayesml.models.multilevel.rows import Local, Rows, Sensitivities
from bayesml.numerics.arrow import ArrowFactor
from bayesml.numerics.linalg import dot
from bayesml.numerics.padding import equal_blocks
from bayesml.parameters import Density
from bayesml.posterior.representation import Arrays

POINTS_AT_ONCE = 8  # one size, so one compilation


class FormulaMarginal:
    """For a posterior, the coefficients are latent in the coordinates in which their prior is standard normal."""

    def __init__(self, problem: Problem, formula: Formula, density: Density) -> None:
        table, population = problem.data.table, Population(problem, formula, density)
        self.density, self.population, self.context = density, population, problem.context(problem.layout)
        self.rows = Rows(formula, problem.data, population.unpack_arguments, population.n_arguments)
        self.offsets = np.array([one.array(table, "offset") for one in formula.predictors])
        self.fixed = [np.column_stack([one.array(table, "coef"), np.ones(len(table))]) for one in formula.predictors]
        self.is_outer, self.places = np.ones(population.layout.size, bool), dict[str, np.ndarray]()
        self._jacobian = population.at(np.zeros(len(self.is_outer)))[1]  # constant, as far as coefficients go
        terms = self._effect_terms(problem, formula) + (self._fixed_terms(formula) if density == "posterior" else [])
        spans, self.design = population.layout.spans, LatentDesign(terms, *self.offsets.shape)
        self.layout = population.layout.only([name for name, span in spans.items() if self.is_outer[span].all()])
        self.is_proper = population.layout.mask(lambda part: part.is_proper)
        self.cost = len(table) * len(terms) + self.design.arrow.n_corner**3 / CUBES_PER_ROW
        self._recent = np.zeros(self.design.size)

    def _effect_terms(self, problem: Problem, formula: Formula) -> list[Term]:
        terms, table = [], problem.data.table
        for number, predictor in enumerate(formula.predictors):
            for owner in predictor.varying:
                term = Term(
                    predictor.named("effect", owner), number, np.asarray(predictor.array(table, "effect", owner))
                )
                if owner.name in table.names:
                    codes, levels = np.asarray(table.encoded(owner.name)), problem.data.axes[owner.name]
                    term = term._replace(codes=codes, n_levels=len(levels))
                if basis := self.population.bases.get(term.name):
                    term = term._replace(values=term.values @ basis.matrix)
                terms.append(term)
        return terms

    def _fixed_terms(self, formula: Formula) -> list[Term]:
        terms, spans, coordinates = [], self.population.layout.spans, np.arange(len(self.is_outer))
        for number, predictor in enumerate(formula.predictors):
            own = [coordinates[spans[name]] for kind in ("coef", INTERCEPT) if (name := predictor.named(kind)) in spans]
            if own:
                places = self.places[predictor.named("fixed")] = np.concatenate(own)
                values = self.fixed[number] @ self._jacobian.coefficients[number][:, places]
                if formula.outcome.is_ordered:  # cutpoints may move with the coefficients, which moves f against them
                    values -= self._jacobian.arguments[0, places]
                self.is_outer[places] = False
                terms.append(Term(predictor.named("fixed"), number, values))
        return terms

    @cached_property
    def predictor_slopes(self) -> np.ndarray:
        """Of the offset in ψ, as (predictors, rows, ψ)."""
        slopes = zip(self.fixed, self._jacobian.coefficients, strict=True)
        return np.array([matrix @ by_position[:, self.is_outer] for matrix, by_position in slopes])

    def starts(self) -> list[np.ndarray]:
        return [self.population.start()[self.is_outer]]

    def names_at(self, coordinates: np.ndarray) -> list[str]:
        """Of a group's orthogonal terms, only the last has a declared sd. If another's is 0, a correlation is ±1."""
        effects = [basis.effects for basis in self.population.bases.values()]
        meant = {label: str(one.corr) for one in effects for label in self.layout.labels(one.sd)[:-1]}
        return list(dict.fromkeys(meant.get(name, name) for name in self.layout.names_at(coordinates)))

    def widened(self, positions: np.ndarray, latents: np.ndarray | None = None) -> np.ndarray:
        """The population's positions, along a last axis. Latent coefficients are zero unless `latents` has them."""
        whole = np.zeros((*positions.shape[:-1], len(self.is_outer)))
        whole[..., self.is_outer] = positions
        for name, places in self.places.items():
            whole[..., places] = 0 if latents is None else latents[..., self.design.spans[name]]
        return whole

    @np.errstate(all="ignore")
    def given(self, position: np.ndarray) -> FormulaConditional | None:
        natural, jacobian, prior_curvature = self.population.at(self.widened(position))
        pivots = [np.diag(root) for root in natural.roots.values()]
        if not (np.isfinite(natural.log_prior) and all((np.isfinite(1 / own**2) & (own > 0)).all() for own in pivots)):
            return None
        conditional = FormulaConditional(self, position, natural, jacobian, prior_curvature)
        if not conditional.settle([self._recent, 0 * self._recent]):
            return None
        self._recent = conditional.mode
        return conditional

    def values(self, positions: np.ndarray, latents: np.ndarray) -> Arrays:
        found = self.population.values(self.widened(positions, latents)).values
        for name, part in self.context.layout.parameters.items():
            if name not in found:
                found[name] = latents[:, self.design.spans[name]].reshape(len(latents), *part.shape)
            if basis := self.population.bases.get(name):
                found[name] = found[name] @ basis.matrix.T
        return {name: found[name] for name in self.context.layout.parameters}


class FormulaConditional:
    """The latent values at one position. It is of use once it has settled at their mode."""

    mode: np.ndarray
    energy: float
    factor: ArrowFactor

    def __init__(
        self,
        marginal: FormulaMarginal,
        position: np.ndarray,
        natural: Natural,
        jacobian: Natural,
        curvature: np.ndarray,
    ) -> None:
        self.marginal, self.design, self.position = marginal, marginal.design, position
        self.natural, self._jacobian, self._prior_curvature = natural, jacobian, curvature
        self._offset = marginal.offsets + [
            X @ coef for X, coef in zip(marginal.fixed, natural.coefficients, strict=True)
        ]
        self._whiteners = {name: np.linalg.inv(root) for name, root in natural.roots.items()}
        self.precisions = {name: whitener.T @ whitener for name, whitener in self._whiteners.items()}
        self.precisions |= {name: np.diag(1.0 * marginal.is_proper[places]) for name, places in marginal.places.items()}
        self._visited: tuple[np.ndarray, np.ndarray, Local] | None = None
        self._factored: tuple[np.ndarray, ArrowFactor | None] | None = None

    def _pull(self, latents: np.ndarray) -> np.ndarray:
        """P x."""
        parts = (
            np.einsum("ab,jb...->ja...", self.precisions[term.name], self.design.by_level(latents, term))
            for term in self.design.terms
        )
        return np.concatenate([latents[:0], *(part.reshape(-1, *latents.shape[1:]) for part in parts)])

    def _rows_at(self, latents: np.ndarray) -> tuple[np.ndarray, Local]:
        if self._visited is None or self._visited[0] is not latents:
            predictors = self._offset + self.design.apply(latents)
            self._visited = latents, predictors, self.marginal.rows.near(predictors, self.natural.arguments)
        return self._visited[1:]

    def _evaluate(self, latents: np.ndarray) -> tuple[float, np.ndarray]:
        local, pull = self._rows_at(latents)[1], self._pull(latents)
        return local.loss + dot(latents, pull) / 2, self.design.transposed(local.gradient) + pull

    def _factor_for(self, curvature: np.ndarray) -> ArrowFactor | None:
        if self._factored is None or not np.array_equal(self._factored[0], curvature):
            entries, self._factored = self.design.products(curvature), None
            for term in self.design.terms:
                self.design.blocks(entries, term)[:] += self.precisions[term.name]
            self._factored = curvature, self.design.arrow.factor(entries)
        return self._factored[1]

    def _positive_factor(self, latents: np.ndarray) -> ArrowFactor | None:
        """Where the Hessian is indefinite, each row's curvature is made positive."""
        curvature = self._rows_at(latents)[1].curvature
        if (factor := self._factor_for(curvature)) or not np.isfinite(curvature).all():
            return factor
        units = np.sqrt(np.abs(np.einsum("aai->a", curvature)).clip(np.finfo(float).tiny))
        values, vectors = np.linalg.eigh(curvature.T / units / units[:, None])
        return self._factor_for(((vectors * np.abs(values)[:, None]) @ vectors.mT * units * units[:, None]).T)

    def settle(self, starts: list[np.ndarray]) -> bool:
        """Find the mode, if there is one."""
        if (mode := latent_mode(self._evaluate, self._positive_factor, starts)) is None:
            return False
        (self._predictors, self._local), self._least = self._rows_at(mode), self._evaluate(mode)[0]
        if (factor := self._factor_for(self._local.curvature)) is None:
            return False
        # The 2π of an effect's prior cancels that of its integral. A coefficient's is in the log prior.
        volumes = [term.n_levels * np.log(np.diag(self.natural.roots[term.name])).sum() for term in self.effect_terms]
        constant = np.sum(~self.marginal.is_outer) * np.log(2 * np.pi) / 2 + self.natural.log_prior
        self.mode, self.factor = mode, factor
        self.energy = float(self._least + factor.log_determinant / 2 + sum(volumes) - constant)
        return bool(np.isfinite(self.energy))

    @property
    def effect_terms(self) -> list[Term]:
        return [term for term in self.design.terms if term.name in self._whiteners]

    @cached_property
    def _sensitivities(self) -> Sensitivities:
        covariances = self.design.row_covariances(self.factor.inverse_entries)
        return self.marginal.rows.sensitivities(self._predictors, self.natural.arguments, covariances)

    @cached_property
    def is_exact(self) -> bool:
        """Whether the rows' curvature stays as it is when the latent values move."""
        moved = self._predictors + self.design.apply(self.spread(np.cos(np.arange(len(self.mode)))[:, None])[:, 0])
        curvature = self.marginal.rows.near(moved, self.natural.arguments).curvature
        varied = sorted({term.predictor for term in self.design.terms})
        return np.array_equal(curvature[varied][:, varied], self._local.curvature[varied][:, varied])

    @cached_property
    def shift(self) -> np.ndarray:
        if self.is_exact:
            return np.zeros_like(self.mode)
        return -self.factor.solve(self.design.transposed(self._sensitivities.volume_gradient))

    def slopes(self) -> tuple[np.ndarray, np.ndarray]:
        """The rough Hessian is the Fisher information in the effects' scales, and otherwise leaves out log det H."""
        is_outer, found, curvature = self.marginal.is_outer, self._sensitivities, self._local.curvature
        slopes, by_argument = self.marginal.predictor_slopes, self._jacobian.arguments[:, is_outer]
        moved = self.design.apply(self.shift)
        by_predictor = self._local.gradient + found.volume_gradient + np.einsum("abi,bi->ai", curvature, moved)
        in_arguments = found.by_argument + found.volume_by_argument + np.einsum("aik,ai->k", found.mixed, moved)
        gradient = np.einsum("ai,aid->d", by_predictor, slopes) + in_arguments @ by_argument
        gradient -= self._jacobian.log_prior[is_outer]

        mixed = found.mixed @ by_argument
        response = np.einsum("abi,bid->aid", curvature, slopes) + mixed
        whitened = self.factor.root_transposed_times(self.design.transposed(response))
        rough = np.tensordot(slopes, response, ((0, 1), (0, 1))) + np.tensordot(mixed, slopes, ((0, 1), (0, 1)))
        rough += by_argument.T @ found.argument_curvature @ by_argument - whitened.T @ whitened
        is_logarithm = self.marginal.layout.mask(lambda part: part.is_bounded_below and not part.is_bounded_above)
        rough += np.diag(is_logarithm * (found.by_argument @ by_argument))
        rough -= self._prior_curvature[np.ix_(is_outer, is_outer)]

        for term in self.effect_terms:
            own_gradient, information = self._scale_slopes(term)
            gradient, rough = gradient + own_gradient, rough + information
        return gradient, rough

    def _scale_slopes(self, term: Term) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and the Fisher information that come of one term's covariance."""
        whitener = self._whiteners[term.name]
        effects, shifts = (self.design.by_level(part, term) @ whitener.T for part in (self.mode, self.shift))
        blocks = self.design.blocks(self.factor.inverse_entries, term)
        learned = np.eye(term.width) - np.einsum("ab,jbc,dc->jad", whitener, blocks, whitener, optimize=term.width > 2)
        excess = learned.sum(0) - effects.T @ (effects + shifts) - shifts.T @ effects
        changes = np.einsum("ab,bcd->dac", whitener, self._jacobian.roots[term.name][..., self.marginal.is_outer])
        moves = np.flatnonzero(changes.any((1, 2)))
        seen = np.einsum("jab,dbc->djac", learned, (changes + changes.mT)[moves])
        information = np.zeros((len(changes),) * 2)
        information[np.ix_(moves, moves)] = np.einsum("djab,ejba->de", seen, seen) / 2
        return np.einsum("ac,dac->d", excess, changes), information

    def information(self, term: Term) -> np.ndarray:
        """The precision that its rows give each of a term's values, if all the others are known."""
        return np.diagonal(self.design.blocks(self.design.products(self._local.curvature), term), 0, 1, 2)

    def predictors_at(self, latents: np.ndarray) -> np.ndarray:
        """For latent values as columns."""
        predictors = self.design.apply(latents)
        predictors += self._offset[..., None]
        return predictors

    def spread(self, normals: np.ndarray) -> np.ndarray:
        return self.factor.root_times(normals)

    def excess(self, latents: np.ndarray) -> np.ndarray:
        count, arguments = latents.shape[1], np.repeat(self.natural.arguments[:, None], POINTS_AT_ONCE, 1)
        blocks = equal_blocks(count, POINTS_AT_ONCE)
        predictors = (self.predictors_at(latents[:, block]) for block in blocks)
        losses = np.hstack([self.marginal.rows.losses(block, arguments) for block in predictors])
        return losses[:count] + np.sum(latents * self._pull(latents), 0) / 2 - self._least
