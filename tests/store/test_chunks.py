import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from metricsunits.store.chunks import rows_where


@given(st.lists(st.sampled_from([True, False, None]), max_size=6), st.integers(0, 6))
def test_choosing_rows_gives_what_arrow_gives(flags, cut):
    rows = pa.table({"number": pa.array(range(len(flags)), pa.int64())})
    mask = pa.chunked_array([flags[:cut], flags[cut:]], pa.bool_())
    assert rows_where(rows, mask).equals(rows.filter(mask))
