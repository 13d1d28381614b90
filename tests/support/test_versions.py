import pytest

from libdescriptor.errors import FileFormatError
from libdescriptor.support.versions import check_version


def test_versions_up_to_the_newest_pass_and_a_later_one_asks_for_an_upgrade():
    for found in (1, 2, 3):
        check_version(found, 3, "a.npz")
    with pytest.raises(FileFormatError, match=r"a\.npz has format version 4.*up to 3: upgrade"):
        check_version(4, 3, "a.npz")


@pytest.mark.parametrize("found", [0, -1, None, True, 1.0, "1", [1]])
def test_what_is_no_version_is_damage(found):
    with pytest.raises(FileFormatError, match=r"a\.npz is damaged"):
        check_version(found, 3, "a.npz")
