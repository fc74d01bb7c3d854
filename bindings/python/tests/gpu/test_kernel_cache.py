"""Its name sorts last, so the cache holds what the other tests have compiled."""

import os
import re
from pathlib import Path

from gpu_check import on_the_stand_in


@on_the_stand_in
def test_every_kernel_has_compiled_to_an_sm_90_cubin():
    compiled = set()
    for file in Path(os.environ["REMX_CACHE_DIR"]).glob("*.sm_90"):
        # A checksum and the cubin's length come first.
        assert file.read_bytes()[16:20] == b"\x7fELF", file.name
        compiled.add(file.name.rpartition("-")[0])
    sources = (Path(__file__).resolve().parents[4] / "src/cuda/kernels").glob("*.cu")
    text = "".join(source.read_text() for source in sources)
    routines = set(
        re.findall(r"^(?:POINTWISE|ADDRESSING|TERMS?|LINE|BLOCK)\((\w+)", text, re.MULTILINE)
    )
    assert len(routines) > 30
    assert (routines | {"formula", "product", "convolution"}) - compiled == set()
