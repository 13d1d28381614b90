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
