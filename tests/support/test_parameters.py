import copy
import pickle

import numpy as np
import pytest

from libdescriptor.errors import InputError
from libdescriptor.support.parameters import Parameters


@pytest.fixture
def parameters():
    return Parameters({"epsilon": 2, "table": np.array([[1, 2], [3, 4]], np.float32).T, "cutoff": 5.0})


def test_values_are_joined_in_order_with_arrays_in_c_order(parameters):
    assert parameters.flat.tolist() == [2, 1, 3, 2, 4, 5]
    gradient = parameters.unflatten(np.arange(6.0))
    assert (gradient["epsilon"], gradient["table"].tolist(), gradient["cutoff"]) == (0, [[1, 2], [3, 4]], 5)


def test_an_update_leaves_the_original_alone(parameters):
    assert parameters.updated({"table": 7}, cutoff=6).flat.tolist() == [2, 7, 7, 7, 7, 6]
    assert parameters.plain() == {"epsilon": 2, "table": [[1, 3], [2, 4]], "cutoff": 5}


def test_nothing_changes_in_place(parameters):
    for held in (parameters, copy.deepcopy(parameters), pickle.loads(pickle.dumps(parameters))):
        assert held == parameters
        with pytest.raises(InputError, match="set"):
            held["epsilon"] = 3
        with pytest.raises(ValueError, match="read-only"):
            held["table"][0, 0] = 3


def test_the_callers_array_is_not_kept():
    given = np.ones(2)
    parameters = Parameters({"eta": given})
    given[0] = 9
    assert parameters["eta"].tolist() == [1, 1]


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"Epsilom": 1}, "did you mean 'epsilon'"),
        ({"table": [1, 2]}, r"'table' must have shape \(2, 2\)"),
        ({"cutoff": [1, 2]}, "'cutoff' must be one number"),
        ({"cutoff": np.nan}, "'cutoff' must be finite"),
        ({"cutoff": "5"}, "'cutoff' must be a real number"),
        ({"cutoff": None}, "'cutoff' must be a real number"),
        ({"table": [[1], [2, 3]]}, "regular array"),
        ([1.0], "must be a dictionary"),
    ],
)
def test_a_bad_change_names_its_cause(parameters, changes, message):
    with pytest.raises(InputError, match=message):
        parameters.updated(changes)


@pytest.fixture
def tied():
    """The last two ties overlap, so they make one number of three entries."""
    values = {"range": [[1, 2], [2, 3]], "a": [5, 6], "b": 6, "c": [6, 7]}
    return Parameters(values, ["range", "b", [("a", (1,)), ("b", ())], [("c", (0,)), ("b", ())]])


def test_tied_entries_change_together_or_not_at_all(tied):
    assert tied.updated(range=4, a=[0, 1], b=1, c=1).flat.tolist() == [4, 4, 4, 4, 0, 1, 1, 1, 1]
    for held in (tied, tied.updated(range=[[0, 2], [2, 0]]), pickle.loads(pickle.dumps(tied))):
        with pytest.raises(InputError, match=r"range\[0, 1\] is 9.0 and range\[1, 0\] is 2.0, .* symmetric"):
            held.updated(range=[[1, 9], [2, 3]])
        with pytest.raises(InputError, match=r"a\[1\] is 0.0 and c\[0\] is 6.0, but they are one number"):
            held.updated(a=0, b=0)
    with pytest.raises(InputError, match="one number"):
        Parameters({"range": [[1, 2], [3, 4]]}, ["range"])


def test_tied_entries_share_their_gradient_so_that_a_step_keeps_the_tie(tied):
    gradient = tied.unflatten(np.array([1, 2, 4, 8, 1, 3, 4, 11, 5]))
    assert Parameters(gradient).flat.tolist() == [1, 3, 3, 8, 1, 6, 6, 6, 5]
    stepped = tied.updated({name: tied[name] - 0.1 * gradient[name] for name in tied})
    assert stepped["b"] == pytest.approx(5.4)


def test_a_tangent_is_the_transpose_of_a_gradient(tied):
    raw, direction = np.random.default_rng(0).normal(size=9), {"range": [[1, 2], [7, 3]], "b": 2}
    gradient = tied.unflatten(raw)
    expected = sum(np.vdot(gradient[name], change) for name, change in direction.items())
    assert raw @ tied.tangent(direction) == pytest.approx(expected, rel=1e-14)


def test_spans_locate_names_in_the_flat_array(parameters):
    assert parameters.spans(["cutoff", "table"]) == ((1, 5), (5, 6))
    with pytest.raises(InputError, match="did you mean 'table'"):
        parameters.spans(["tabel"])
