"""The saved format: both versions, other programs' rewrites, and damage."""

import json
import pickle
import re
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import slic_jax as slic
from slic_jax._model.schema import ENTRIES
from slic_jax._pde.discover import scope_of
from slic_jax._terms.basis import bind
from slic_jax._terms.notation import read_term, write_term
from slic_jax._terms.scope import Scope

SAVED = Path(__file__).parent / "saved"
FUNCTIONS = {"drag": lambda v: v * abs(v)}
each_file = lambda pattern: pytest.mark.parametrize(
    "path", sorted(SAVED.glob(pattern)), ids=lambda path: path.stem
)


def assert_identical(a, b):
    assert type(a) is type(b) and str(a) == str(b)
    assert jax.tree.structure(a) == jax.tree.structure(b)
    jax.tree.map(lambda x, y: np.testing.assert_array_equal(x, y, strict=True), a, b)


@pytest.fixture
def opened(tmp_path):
    def load(document):
        path = tmp_path / "edited.json"
        path.write_text(document if isinstance(document, str) else json.dumps(document))
        return slic.load(path, FUNCTIONS)

    return load


def unsummed(name):
    return json.loads((SAVED / f"{name}-2.json").read_text()) | {"sha256": None}


@each_file("*.json")
def test_a_file_prints_as_it_did_and_survives_saving_again(path, tmp_path):
    model = slic.load(path, FUNCTIONS)
    assert f"{model}\n" == path.with_name(f"{path.stem[:-2]}-1.txt").read_text()
    model.save(tmp_path / "again.json")
    assert_identical(slic.load(tmp_path / "again.json", FUNCTIONS), model)
    assert [each.name for each in tmp_path.iterdir()] == ["again.json"]
    if "driven" not in path.name:
        assert_identical(pickle.loads(pickle.dumps(model)), model)


@each_file("*-1.json")
def test_version_one_opens_whole(path):
    def compare(stored, value):
        if isinstance(stored, list):
            assert len(stored) == len(value)
            list(map(compare, stored, value))
        elif not isinstance(stored, dict):
            assert stored == value
        elif stored["class"] == "array":
            array = np.array(stored["data"], stored["dtype"]).reshape(stored["shape"])
            assert array.shape == value.shape
            np.testing.assert_array_equal(value, array)
        else:
            for name in stored.keys() - {"class"}:
                compare(stored[name], getattr(value, name))

    compare(json.loads(path.read_text())["model"], slic.load(path, FUNCTIONS))


@each_file("*.json")
def test_a_file_rewritten_by_another_program_opens(path, opened):
    text = json.dumps(json.loads(path.read_text()), indent=2, sort_keys=True)
    assert_identical(opened(re.sub(r"(?m)(\d)\.0(,?)$", r"\1\2", text)), slic.load(path, FUNCTIONS))


def test_a_stack_of_models_comes_back_as_one(tmp_path):
    model = slic.load(SAVED / "uneven-1.json")
    stack = jax.tree.map(lambda leaf: np.broadcast_to(leaf, (2, 3, *leaf.shape)), model)
    stack.save(tmp_path / "stack.json")
    assert_identical(slic.load(tmp_path / "stack.json"), stack)


@each_file("*-2.json")
def test_diagnostics_are_optional_and_unknown_keys_are_ignored(path, opened):
    whole = slic.load(path, FUNCTIONS)
    document = json.loads(path.read_text()) | {"comment": "Tank 3"}
    del document["diagnostics"], document["noise"]
    bare = opened(document)
    np.testing.assert_array_equal(bare.coefficients, whole.coefficients)
    assert "replicates" in str(bare) or "held no diagnostics" in str(bare)


def test_the_manuals_file_written_by_hand_simulates(opened):
    page = (SAVED.parents[1] / "docs" / "saving.md").read_text()
    model = opened(re.findall(r"```json\n(.*?)```", page, re.DOTALL)[0])
    assert str(model).startswith("x_tt = -4.000 x\n")
    t = np.linspace(0, 3, 7)
    np.testing.assert_allclose(model.simulate([1, 0], t).states[:, 0], np.cos(2 * t), atol=1e-7)


def test_every_array_of_a_fit_has_a_key_in_the_manual():
    page = (SAVED.parents[1] / "docs" / "saving.md").read_text()
    assert all(f"`{entry.key.removeprefix('diagnostics.')}`" in page for entry in ENTRIES)
    for field in slic.load(SAVED / "ode-2.json").fit._fields:
        assert any(f"{entry.attribute}.".startswith(f"fit.{field}.") for entry in ENTRIES)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 3}, "version 3, newer than 2"),
        ({"version": 0}, "older than the first"),
        ({"version": "2"}, "'2', is not a whole number"),
        ({"version": True}, "not a whole number"),
        ({"format": "other"}, "format is not"),
        ({"kind": "sde"}, "kind cannot be 'sde'"),
        ({"coefficients": None}, "lacks 'coefficients'"),
        ({"coefficients": {"x_t": {}}}, "but the equations are"),
        ({"coefficients": {"x_t": {"z": 1}, "y_t": {}}}, "'z', which is not among the terms"),
        ({"coefficients": {"x_t": {"x": "one"}, "y_t": {}}}, "array of numbers"),
        ({"names": ["x"]}, "1 names for 2 equations"),
        ({"names": ["x", "z"]}, "'y' is neither a variable nor a constant"),
        ({"terms": ["x", "1*x"]}, "all different"),
        ({"terms": ["__import__('os').getcwd()"]}, "Cannot read the term"),
        ({"scales": [1]}, r"'scales' has shape \(1,\)"),
        ({"diagnostics": {"lookalike": [[9, 9]] * 6}}, "terms that it does not have"),
        ({"sha256": "0"}, "delete the key 'sha256'"),
    ],
)
def test_an_inconsistent_file_names_its_fault(changes, message, opened):
    with pytest.raises(ValueError, match=message):
        opened(unsummed("ode") | changes)


@each_file("ode-*.json")
def test_a_cut_or_altered_file_is_refused(path, opened):
    text = path.read_text()
    for damaged in text[:-40], "", "[]", text.replace("1.00049", "1.00059"):
        with pytest.raises(ValueError, match="damaged"):
            opened(damaged)


def test_a_users_function_must_be_handed_back():
    with pytest.raises(ValueError, match="your own function 'drag'"):
        slic.load(SAVED / "driven-2.json")
    model = slic.load(SAVED / "driven-2.json", FUNCTIONS)
    rate = model.predict([1.0, -2.0], inputs={"lambda": 0.5})
    np.testing.assert_allclose(rate, [-4 + 0.3 * 4 + 0.5], rtol=0.01)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "model.json"
    path.write_text("old")

    def full(_):
        raise OSError("No space left")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError):
        slic.load(SAVED / "ode-2.json").save(path)
    assert path.read_text() == "old" and len(list(tmp_path.iterdir())) == 1


def assert_round_trip(basis, function=None):
    constants = [parameter.name for parameter in basis.parameters]
    for term in basis.terms:
        text = write_term(term, basis.scope)
        assert read_term(text, basis.scope, constants, lambda _: function) == term, text


def test_awkward_terms_read_back_exactly():
    names = ("x", "prey count", "lambda", "sin", "pi", "a`b", "x*y", "_name0_", "µ", "2nd", "e5")
    own = lambda *values: values[0]
    library = slic.Polynomial(2) + slic.Polynomial(70, of=["x"])
    for name in "x", "sin", "my drag", "`":
        library += slic.Function(name, own, of=names[:3]) * slic.Terms("cos(t)")
    long = [slic.Terms(" + ".join(f"{i + j}.5*x" for i in range(25))) for j in range(3)]
    assert_round_trip(bind(library + long[0] * long[1] * long[2], Scope(names, ("t",))), own)
    fields = slic.Derivatives(slic.Polynomial(2), 2) + slic.Terms(
        "(sin(x)*u_x)_y", "(x)_x", "u_txx"
    )
    assert_round_trip(
        bind(fields + slic.Terms("u*dye level_xy"), scope_of(("u", "dye level"), 2, 2))
    )


FORMULAS = st.recursive(
    st.sampled_from(["x", "y", "k", "1", "2", "0.5", "1e-20", "pi", "60"]),
    lambda parts: st.builds(
        str.format,
        st.sampled_from(["({}+{})", "{}-{}", "({}*{})", "{}/{}", "({})**({})", "-{}", "exp({})"]),
        parts,
        parts,
    ),
    max_leaves=8,
)


@settings(max_examples=300)
@given(FORMULAS)
def test_any_formula_reads_back_exactly(formula):
    try:
        basis = bind(slic.Terms(formula), Scope(("x", "y", "k")))
    except ValueError:
        return
    assert_round_trip(basis)


@pytest.mark.parametrize("text", ["x**9**9**9", "(1e200*x)**2", "x/(1 - 1)", "x*(-8)**0.5"])
def test_a_constant_out_of_range_is_refused(text):
    with pytest.raises(ValueError, match="too large, or is not a real number"):
        bind(slic.Terms(text), Scope(("x",)))
