import pytest

from metricsunits.words import duration, listing


@pytest.mark.parametrize(
    ("seconds", "plain", "in_minutes"),
    [
        (0.0125, "12.5 ms", "12.5 ms"),
        (119, "119 s", "119 s"),
        (1200, "1,200 s", "20 min"),
        (11_100, "11,100 s", "3 h 5 min"),
    ],
)
def test_durations(seconds, plain, in_minutes):
    assert (duration(seconds), duration(seconds, in_minutes=True)) == (plain, in_minutes)


def test_a_listing_counts_what_it_leaves_out():
    assert (listing("aab"), listing("abcde")) == ("a and b", "a, b and 3 more")
    assert listing("aab", verbatim=True) == "a, a, b"
    assert listing("abcde", verbatim=True) == "a, b, c and 2 more"
