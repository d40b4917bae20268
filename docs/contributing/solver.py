"""A new solver in one file: it diagonalises the matrix, and works by name in the ridge models and the GPs."""

import numpy as np

from widekern.solvers import PreparedSystem, Solver, register


class EigenSystem(PreparedSystem):
    """K + diag(shift), as its eigenvalues and eigenvectors."""

    def __init__(self, solver, problem, shift, settings):
        super().__init__(solver, problem, shift, settings)
        self.values, self.vectors = np.linalg.eigh(problem.matrix() + np.diag(self.shift))

    def solve(self, targets, tol, max_iter):
        coefficients = self.vectors @ (self.vectors.T @ targets / self.values[:, None])
        return coefficients, self.measure(targets, coefficients, tol)

    def logdet(self):
        return float(np.log(self.values).sum()), 0.0  # the value is exact, so its standard error is 0


@register
class EigenSolver(Solver):
    """Selected by `solver="eigen"`."""

    name = "eigen"

    def prepare(self, problem, shift, settings):
        return EigenSystem(self, problem, shift, settings)
