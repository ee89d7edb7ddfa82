import signal

import pytest

import steppe as sp
from steppe._core import _testing

# Every graph that any test compiles is checked between passes.
_testing.set_verify(True)

# A shell starts a background job with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=["eager", "compiled"])
def run(request):
    return sp.jit if request.param == "compiled" else lambda function: function
