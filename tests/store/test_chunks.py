import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metricsunits.store.chunks import rows_where


@given(
    st.sampled_from([0, 50]), st.lists(st.sampled_from([True, False, None]), max_size=6), st.integers(0, 56)
)
def test_choosing_rows_gives_what_arrow_gives(leading, flags, cut):
    flags = [True] * leading + flags
    rows = pa.table({"number": pa.array(range(len(flags)), pa.int64())})
    mask = pa.chunked_array([flags[:cut], flags[cut:]], pa.bool_())
    assert rows_where(rows, mask).equals(rows.filter(mask))


@pytest.mark.parametrize("taken", [0, 10])
def test_a_few_chosen_rows_do_not_keep_the_others_in_memory(taken):
    rows = pa.table({"number": range(10_000)})
    mask = pa.array([number < taken for number in range(len(rows))])
    assert rows_where(rows, mask).get_total_buffer_size() < 1000
