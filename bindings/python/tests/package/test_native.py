"""The native module, as installed, is in use and behaves as the frontend's ctypes code does."""

from pathlib import Path

from package.installed import user

CALLS = Path(__file__).parent / "programs/frontend_calls.py"
ROUTE = "import mxnet as mx; print(mx.nd.CachedOp.__module__)"

WAITS = """
import threading, mxnet as mx

entered, may_leave = threading.Event(), threading.Event()

class Gate(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        entered.set()
        assert may_leave.wait(60)
        self.assign(out_data[0], req[0], in_data[0] + 1)

@mx.operator.register("gate")
class Properties(mx.operator.CustomOpProp):
    def create_operator(self, *_):
        return Gate()

one = mx.nd.ones(1)
waiter = threading.Thread(target=lambda: print(mx.nd.Custom(one, op_type="gate").asnumpy()))
waiter.start()
assert entered.wait(60)
may_leave.set()
waiter.join()

# This thread gets a turn only if the other gives up the interpreter lock while it waits.
import sys
sys.setswitchinterval(1000)
square, turns = mx.nd.ones((3000, 3000)), []
products = [square]
def read():
    for _ in range(3):
        products.append(mx.nd.dot(square, square))
    turns.append("waits")
    products[-1].asnumpy()
    turns.append("has read")
reader = threading.Thread(target=read)
reader.start()
while not turns:
    reader.join(0.001)
turns.append("ran")
reader.join()
print(turns)
"""

EXITS = """
import threading, time, mxnet as mx

def work():
    while True:
        (mx.nd.ones((200, 200)) * 2).asnumpy()

for _ in range(3):
    threading.Thread(target=work, daemon=True).start()
time.sleep(0.2)
"""


def test_it_fills_the_slot_unless_that_is_turned_off_or_the_library_is_the_original():
    assert user().python(ROUTE).stdout == "mxnet._cy3.ndarray\n"
    for setting in ({"MXNET_ENABLE_CYTHON": 0}, {"REMX_LIBRARY": "original"}):
        assert user().python(ROUTE, **setting).stdout == "mxnet._ctypes.ndarray\n"


def test_results_and_errors_are_those_of_ctypes():
    stock, native = (user().run("python", CALLS, MXNET_ENABLE_CYTHON=on) for on in (0, 1))
    assert native.stdout.splitlines() == stock.stdout.splitlines()
    assert native.stdout.count("raises") >= 20 and "Exception ignored" not in native.stderr


def test_other_threads_run_while_one_waits():
    assert user().python(WAITS).stdout == "[2.]\n['waits', 'ran', 'has read']\n"


def test_a_program_can_end_while_its_daemon_threads_are_in_calls():
    for _ in range(3):
        assert user().python(EXITS).stderr == ""
