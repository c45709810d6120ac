from jobkeel.policy.arrivals import Arrivals


def test_arrivals_of_one_moment_fall_in_different_microseconds():
    arrivals = Arrivals()
    microseconds = [round(arrivals.next(1798774859.0303056) * 1e6) for _ in range(1000)]
    assert microseconds == sorted(set(microseconds))
