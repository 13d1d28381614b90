import pytest

from benchmarks.descriptors.cases import CASES
from benchmarks.si64.silicon import crystal


@pytest.mark.slow
@pytest.mark.parametrize("name, peer", [(name, peer) for name, case in CASES.items() for peer in case.peers])
def test_each_peer_computes_what_we_do(name, peer):
    """Making a peer's timer compares its values with ours, or skips the test if it is not installed."""
    case = CASES[name]
    assert case.peers[peer](case.make(), crystal(2))(1) > 0
