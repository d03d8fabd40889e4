"""The terms of a PDE: their names, and their weak columns."""

import jax
import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

from slic_jax import Derivatives, Polynomial, Terms
from slic_jax._pde.discover import scope_of
from slic_jax._pde.reading import read
from slic_jax._pde.record import stack
from slic_jax._pde.system import Projector
from slic_jax._pde.tables import tables
from slic_jax._terms.basis import bind
from slic_jax._terms.scope import Scope


def names(library, fields=("u",), dimensions=1, order=1):
    return bind(library, scope_of(fields, dimensions, order)).names


def test_derivatives():
    assert names(Derivatives(Polynomial(2), 1)) == ("1", "u", "u**2", "u_x", "(u**2)_x")
    assert len(names(Derivatives(Polynomial(6), 6))) == 43
    assert names(Derivatives(Terms("u"), 2), dimensions=2, order=2) == (
        "u", "u_t", "u_x", "u_y", "u_xx", "u_xy", "u_yy",
    )  # fmt: skip


def test_products_with_derivatives():
    library = Polynomial(1) * Derivatives(Polynomial(1, of="v"), 1)
    assert set(names(library, ("u", "v"))) == {
        "1", "u", "v", "u*v", "v**2", "v_x", "u*v_x", "v*v_x",
    }  # fmt: skip
    with pytest.raises(ValueError, match=r"\(u\*\*2\)_x cannot be a factor"):
        names(Polynomial(1) * Derivatives(Polynomial(2), 1))


@given(st.permutations(["u", "v**2", "u_x", "v_xy"]), st.permutations("xxy"))
def test_a_term_has_one_spelling(factors, letters):
    library = Terms(f"({'*'.join(factors)})_{''.join(letters)}", "(u_y)_x", "u_xy")
    assert names(library, ("u", "v"), 2) == ("(u*v**2*u_x*v_xy)_xxy", "u_xy")


def test_derivatives_refuses_what_it_cannot_mean():
    with pytest.raises(TypeError, match="takes a library first"):
        Derivatives(3, 4)
    with pytest.raises(ValueError, match="order must be at most 8"):
        Derivatives(Polynomial(1), 9)
    with pytest.raises(ValueError, match="Use it with discover_pde"):
        bind(Derivatives(Polynomial(1), 1), Scope(("x",)))


def test_modes_are_orthonormal_and_integrate_by_parts():
    modes, angle = tables(200, 6, 0).modes, 0.7 * np.arange(200) + 1
    np.testing.assert_allclose(modes[0] @ modes[0].T, np.eye(modes.shape[1]), atol=1e-10)
    for order in range(1, 7):
        exact = modes[0] @ (0.7**order * np.sin(angle + order * np.pi / 2))
        np.testing.assert_allclose((modes[order] @ np.sin(angle))[:50], exact[:50], atol=1e-3)


def test_a_long_axis_is_cut_into_pieces_that_cover_it():
    data = read(np.arange(2500.0)[:, None] * np.ones(20), 0.5, (np.arange(20),), None, None)
    (pieces, _), *others = stack(data.runs, bind(Terms("u_x"), scope_of(("u",), 1, 1)), 1)
    assert pieces.values.shape == (3, 1, 834, 20) and not others
    np.testing.assert_array_equal(np.unique(pieces.values), np.arange(2500))
    np.testing.assert_array_equal(pieces.coordinates[0], 0.5 * pieces.values[:, 0, :, 0])


def test_every_weak_column_matches_quadrature_of_the_exact_expression():
    t, x, y = symbols = sympy.symbols("t x y")
    u = sympy.sin(x + 2 * y - t) + sympy.exp(-t) * sympy.cos(2 * x) / 2
    v = sympy.cos(x * y + t) + x / 3
    axes = np.linspace(0, 1.5, 48), np.linspace(-1, 2, 40), np.linspace(0, 1.2, 30)
    sampled = lambda expression: sympy.lambdify(symbols, expression)(*np.ix_(*axes)) + zeros
    zeros = np.zeros((48, 40, 30))
    exact = {"u*v_xy": u * v.diff(x, y), "(x*u_y**2)_x": (x * u.diff(y) ** 2).diff(x)}
    library = Derivatives(Polynomial(2), 2) + Terms(*exact)
    basis = bind(library, scope_of(("u", "v"), 2, 1))
    for name in set(basis.names) - exact.keys():
        product, _, letters = name.partition("_")
        exact[name] = sympy.sympify(product, {"u": u, "v": v})
        for letter in letters:
            exact[name] = exact[name].diff(letter)
    expressions = [*(exact[name] for name in basis.names), u.diff(t), v.diff(t)]

    data = read(np.stack([sampled(u), sampled(v)], -1), axes[0], axes[1:], None, None)

    @jax.jit
    def project(stacks):
        projector = Projector.of(stacks, basis, 2, 1, False)
        per_step = np.prod(np.array([a[1] - a[0] for a in axes]) ** projector.derivatives, axis=1)
        columns = projector(np.arange(len(expressions)), np.zeros(0)).real
        return columns / per_step[:, None], projector.forms[0].windows

    columns, windows = project(stack(data.runs, basis, 1))
    tests = [np.asarray(each[0, 0]) for each in windows.tests]
    for column, expression in zip(columns, expressions):
        sums = np.einsum("txy,at,bx,cy->abc", sampled(expression), *tests, optimize=True)
        expected = sums[*np.asarray(windows.picks[0])]
        assert np.linalg.norm(column - expected) < 0.01 * np.linalg.norm(expected), expression
