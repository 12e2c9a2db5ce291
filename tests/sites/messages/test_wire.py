import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from distnoise.engine import packing
from distnoise.engine.replies import Counts


@settings(derandomize=True, deadline=None)
@given(arrays.arrays(st.sampled_from(["?", "i1", "u8", "i8", "f4", "f8"]), arrays.array_shapes(min_dims=0, min_side=0)))
def test_arrays_cross_the_wire_unchanged(array):
    crossed = packing.unpack(packing.pack(Counts(array.T)), Counts).values
    np.testing.assert_array_equal(crossed, array.T, strict=True)
    assert crossed.flags.writeable
