"""`compiled`: the library's `jit`, which plans eager calls and lets old programs go."""

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import get_opaque_trace_state
from jax.interpreters.partial_eval import dce_jaxpr
from jax.sharding import get_abstract_mesh

from mtpjax.runtime.devices import under_any_mesh
from mtpjax.runtime.job import Job
from mtpjax.runtime.memory import check_room, host_memory
from mtpjax.runtime.piece import Program, likely_calls
from mtpjax.runtime.plan import has_hosted, plan
from mtpjax.runtime.platforms import has_accelerator
from mtpjax.runtime.work import MILLISECOND, bytes_of, largest_array, length, work

# Two equations take about one memory map, of which Linux allows a process 65,530.
MOST_EQUATIONS = 60_000
BRIEF = 100 * MILLISECOND  # a longer call is waited for, in a way that Ctrl-C can end

with jax.core.eval_context():
    _UNTRANSFORMED = get_opaque_trace_state()
_nothing = jax.jit(lambda: None)


class _Traced:
    """A function as traced for one form of its arguments. It alone holds what is compiled."""

    def __init__(
        self, function: Callable[..., Any], static: tuple[int, ...], arguments: Any
    ) -> None:
        # JAX keeps programs for as long as their function lives, so this one is our own.
        own = functools.wraps(function)(lambda *arguments: function(*arguments))
        self.jitted = jax.jit(own, static_argnums=static)
        traced = self.jitted.trace(*arguments)
        self.program, self.results = traced.jaxpr, jax.tree.structure(traced.out_info)
        self.name, self.length = function.__name__, length(self.program)
        self.step: Any = None

    def run(self, arrays: list[Any]) -> Any:
        if self.step is None:
            self.step = self._planned()
        if isinstance(self.step, Program) and work(self.step.program) < BRIEF:
            return jax.tree.unflatten(self.results, self.step.compiled()(*arrays))
        with Job() as job, job.settings():
            results = self.step.run(arrays, job, 1.0)
        from_host = iter(jax.device_put([a for a in results if not isinstance(a, jax.Array)]))
        results = [a if isinstance(a, jax.Array) else next(from_host) for a in results]
        return jax.tree.unflatten(self.results, results)

    def _planned(self) -> Any:
        program = dce_jaxpr(self.program, True, instantiate=True)[0]
        check_room(bytes_of(program.outvars))
        calls = likely_calls(program)
        step = plan(program, calls) if has_hosted(program) else Program(program, calls, self.name)
        if not isinstance(step, Program):
            pieces = sorted(step.programs(), key=lambda one: -length(one.program))  # longest first
            with Job() as job:
                job.for_each(lambda k: pieces[k].compiled(), len(pieces), len(pieces))
        if 64 * largest_array(program) > host_memory():
            check_room(step.peak())
        return step


class _Cache:
    """The functions that were called last, up to `MOST_EQUATIONS` in all."""

    def __init__(self) -> None:
        self.entries: OrderedDict[Any, _Traced] = OrderedDict()
        self.lock = threading.Lock()

    def get(self, key: Any, trace: Callable[[], _Traced]) -> _Traced:
        with self.lock:
            if (found := self.entries.get(key)) is not None:
                self.entries.move_to_end(key)
                return found
        new = trace()
        with self.lock:
            found = self.entries.setdefault(key, new)
            surplus = sum(entry.length for entry in self.entries.values()) - MOST_EQUATIONS
            while surplus > 0 and len(self.entries) > 1:
                surplus -= self.entries.popitem(last=False)[1].length
        return found


_cache = _Cache()


def compiled(
    function: Callable[..., Any], static: tuple[int, ...] = (), rows: int | None = None
) -> Callable[..., Any]:
    """`jax.jit(under_any_mesh(function))`, with the arguments numbered `static` as its static ones.

    An eager call on a CPU without a mesh runs as a `Plan`. Any other is one program.
    """
    function = under_any_mesh(function, static, rows)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if jax.config.jax_disable_jit:
            return function(*arguments)
        arrays, form = jax.tree.flatten([a for k, a in enumerate(arguments) if k not in static])
        types = tuple(map(jax.typeof, arrays))
        # This is another object under other settings of JAX, and after `jax.clear_caches()`.
        settings = _nothing.trace().jaxpr
        key = function, settings, tuple(arguments[k] for k in static), form, types
        traced = _cache.get(key, lambda: _Traced(function, static, arguments))
        if _is_plain(arrays):
            return traced.run(arrays)
        return traced.jitted(*arguments)

    return call


def _is_plain(arrays: list[Any]) -> bool:
    """Whether this is an eager call on the one CPU device that JAX starts with."""
    if get_opaque_trace_state() != _UNTRANSFORMED or has_accelerator():
        return False
    if jax.default_device.value is not None or jax.debug_nans.value or jax.debug_infs.value:
        return False
    return get_abstract_mesh().empty and not any(
        isinstance(array, jax.core.Tracer) or (isinstance(array, jax.Array) and _is_placed(array))
        for array in arrays
    )


def _is_placed(array: jax.Array) -> bool:
    return array.committed and array.devices() != {jax.local_devices()[0]}
