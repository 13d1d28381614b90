import pytest

from benchmarks.common.report import Target, duration


@pytest.mark.parametrize(
    ("value", "floor", "goal", "verdict"),
    [
        (1.4, 1.5, 3, "MISSES THE FLOOR"),
        (1.5, 1.5, 3, "floor met"),
        (3.1, 1.5, 3, "goal met"),
        (11, 10, 3, "MISSES THE FLOOR"),
        (4, 10, 3, "floor met"),
        (2, 10, 3, "goal met"),
        (float("nan"), 10, 3, "MISSES THE FLOOR"),
    ],
)
def test_better_runs_from_the_floor_to_the_goal(value, floor, goal, verdict):
    assert Target("", value, floor, goal).verdict == verdict


def test_durations_have_three_digits():
    assert list(map(duration, (4.123e-5, 2.876e-3, 0.03021, 12.34))) == [
        "41.2 µs",
        "2,880 µs",
        "30.2 ms",
        "12.3 s",
    ]
