"""Changes to single modules, made just after each is imported."""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Callable
from functools import wraps
from types import ModuleType, SimpleNamespace
from typing import Any

from .. import old_code


def _plainly(text: str) -> str:
    """NumPy 2 prints `(np.int64(3), 2)`, which neither the original nor `literal_eval` reads."""
    if "np." not in text:
        return text
    return re.sub(r"(?<=[(\[ ])np\.(?:u?int|float)\d+\(([^()]*)\)(?=[,)\]])", r"\1", text)


def _spell_parameters_plainly(module: ModuleType) -> None:
    c_str_array = module.c_str_array
    vars(module)["c_str_array"] = lambda texts: c_str_array([_plainly(text) for text in texts])


def _spell_plainly_for_the_original(module: ModuleType) -> None:
    """remx reads either spelling, so its calls are spared the cost."""
    if not hasattr(module._LIB, "RemxGetInfo"):
        _spell_parameters_plainly(module)


def _spell_custom_arguments_plainly(operator: ModuleType) -> None:
    py_str = operator.py_str
    vars(operator)["py_str"] = lambda text: _plainly(py_str(text))


def _let_numpy_read_arrays(ndarray: ModuleType) -> None:
    """NumPy 1.23 took an MXNet array as a nest of objects. Later versions would refuse it."""
    if tuple(map(int, ndarray.np.__version__.split(".")[:2])) < (1, 24):
        return

    def as_numpy(self: Any, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy is False:
            raise ValueError("NumPy can only get a copy of an MXNet array")
        return ndarray.np.asarray(self.asnumpy(), dtype)

    ndarray.NDArray.__array__ = as_numpy
    astype = ndarray.NDArray.astype

    # Sockeye gives an array for its dtype, which NumPy 2.3 refuses.
    @wraps(astype)
    def astype_of_array(self: Any, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        is_array = isinstance(dtype, ndarray.NDArray)
        return astype(self, dtype.dtype if is_array else dtype, *args, **kwargs)

    ndarray.NDArray.astype = astype_of_array


def _allocate_bfloat16(ndarray: ModuleType) -> None:
    """The frontend knows its code only on the path for a library with 32-bit sizes."""
    allocate = ndarray._new_alloc_handle

    @wraps(allocate)
    def allocate_any(shape: Any, ctx: Any, delay_alloc: Any, dtype: Any = ndarray.mx_real_t) -> Any:
        try:
            return allocate(shape, ctx, delay_alloc, dtype)
        except KeyError:
            code = ndarray._DTYPE_NP_TO_MX[ndarray.np.dtype(dtype)]
        handle, sizes = ndarray.NDArrayHandle(), (ctypes.c_int64 * len(shape))(*shape)
        place = ctx.device_typeid, ctx.device_id, int(delay_alloc)
        create = ndarray._LIB.MXNDArrayCreateEx64
        ndarray.check_call(create(sizes, len(shape), *place, code, ctypes.byref(handle)))
        return handle

    vars(ndarray)["_new_alloc_handle"] = allocate_any


def _repair_arrays(ndarray: ModuleType) -> None:
    _allocate_bfloat16(ndarray)
    _let_numpy_read_arrays(ndarray)


def _announce_version(libinfo: ModuleType) -> None:
    # The library then lists four operators that only this version needs.
    if libinfo.__version__.startswith("1.6."):
        os.environ["REMX_FRONTEND_1_6"] = "1"
    else:
        os.environ.pop("REMX_FRONTEND_1_6", None)


def _correct_multivariate_normal(fallback: ModuleType) -> None:
    """The frontend multiplies its noise by the transpose of the Cholesky factor."""
    if not hasattr(fallback, "MultivariateNormal"):
        return
    np = fallback._mx_np

    def forward(self: Any, is_train: Any, req: Any, in_data: Any, out_data: Any, aux: Any) -> None:
        (mean, covariance), [samples] = in_data, out_data
        wide = "float64" if mean.dtype == "float64" else "float32"
        factor = np.linalg.cholesky(covariance.astype(wide))
        noise = np.random.normal(size=samples.shape, dtype=wide, ctx=mean.ctx)
        spread = np.einsum("...ij,...j->...i", factor, noise)
        self.assign(samples, req[0], mean + spread.astype(mean.dtype))

    fallback.MultivariateNormal.forward = fallback.use_np(forward)


def _shim_the_script_in_children(spawn: ModuleType) -> None:
    """A spawned process runs its parent's script again, and not by way of `import`."""
    runpy = spawn.runpy

    def run_path(path: str, run_name: str) -> Any:
        from ..run import run_script

        if old_code.is_of_the_program(os.path.realpath(path)):
            return run_script(path, run_name)
        return runpy.run_path(path, run_name=run_name)

    vars(spawn)["runpy"] = SimpleNamespace(**vars(runpy) | {"run_path": run_path})


def _shim_under_pytest(pytest: ModuleType) -> None:
    """It compiles whatever is named like a test itself, `mxnet.test_utils` too, and caches it."""
    if not {"AssertionRewritingHook", "rewrite_asserts", "PYC_TAIL"} <= vars(pytest).keys():
        return
    find_spec = pytest.AssertionRewritingHook.find_spec

    def find_unless_old(hook: Any, name: str, *args: Any, **kwargs: Any) -> Any:
        return None if old_code.is_in_old_package(name) else find_spec(hook, name, *args, **kwargs)

    pytest.AssertionRewritingHook.find_spec = find_unless_old
    if not old_code.has_program():
        return
    from .compiling import version
    from .rewriting import rewrite

    rewrite_asserts = pytest.rewrite_asserts

    def rewrite_both(tree: Any, source: bytes, path: Any = None, *rest: Any) -> None:
        rewrite_asserts(tree, source, path, *rest)
        if path and old_code.is_of_the_program(path):
            rewrite(tree, source)

    vars(pytest).update(rewrite_asserts=rewrite_both, PYC_TAIL=f".remx{version()}{pytest.PYC_TAIL}")


REPAIRS: dict[str, Callable[[ModuleType], None]] = {
    "mxnet._ctypes.symbol": _spell_parameters_plainly,
    "mxnet._ctypes.ndarray": _spell_plainly_for_the_original,
    "mxnet.io.io": _spell_plainly_for_the_original,
    "mxnet.operator": _spell_custom_arguments_plainly,
    "mxnet.ndarray.ndarray": _repair_arrays,
    "mxnet.libinfo": _announce_version,
    "mxnet.numpy_op_fallback": _correct_multivariate_normal,
    "multiprocessing.spawn": _shim_the_script_in_children,
    "_pytest.assertion.rewrite": _shim_under_pytest,
}
