"""The charts of the cluster's load, across a shutdown or a kill."""

from hypothesis import given
from hypothesis import strategies as st

from runrig_gateway.monitoring.load_history import SPANS, History
from runrig_shared.messaging.codec import pack, unpack
from tests.services.gateway.test_figures import beat


def test_attempts_that_the_cluster_stopped_are_not_charted_as_failed():
    history = History()
    history.record(beat(8, 0), 1)
    history.record(beat(0, 0) | {"attempts_ended:lost": 8}, 2)
    assert history.throughput(2) == (0, 0)
    history.record(beat(0, 0) | {"attempts_ended:lost": 8, "attempts_ended:output-lost": 4}, 3)
    assert history.throughput(3) == (0, 2)


@given(st.integers(2, 400), st.integers(0, 299), st.booleans())
def test_history_is_whole_again_from_an_old_copy_and_its_latest_points(saved_at, later, swapped):
    history = History()
    for second in range(1, saved_at + later + 1):
        history.record(beat(second % 8, second), second)
        if second == saved_at:
            whole = pack(history.to_stored())
    parts = [unpack(whole), history.to_stored(since=saved_at)]
    assert len(parts[1]["10m"]) <= later / 5 + 2
    again = History()
    again.restore(*(parts[::-1] if swapped else parts))
    for span in SPANS:
        assert again.points(span, second) == history.points(span, second)
