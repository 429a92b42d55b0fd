"""A piece of a program, as XLA compiles it for a CPU: quickly if it is small, and only once."""

import contextlib
import hashlib
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import jax
from jax._src.config import persistent_cache_min_compile_time_secs as least_time_to_cache
from jax.extend.core import Jaxpr, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr

from mtpjax.runtime.job import Job
from mtpjax.runtime.work import MILLISECOND, emitted_work, largest_array, length, longest_sum, work

# Unoptimised code compiles this much sooner for each equation, and runs five times slower. It is
# chosen where that would still pay after as many calls as a script is likely to make.
SAVING = 0.45 * MILLISECOND
MOST_CALLS, SCRIPT = 2000, 10_000 * MILLISECOND
SMALL_BYTES = 2**22
SHORT_SUM = 2**12  # terms that float32 adds one by one to five digits


def types_of(variables: Sequence[Any]) -> list[Any]:
    """The shapes and dtypes of some variables of a program."""
    return [jax.ShapeDtypeStruct(one.aval.shape, one.aval.dtype) for one in variables]


def likely_calls(program: Jaxpr) -> float:
    """How often a script may run a whole program: the longer it takes, the fewer times."""
    return max(min(SCRIPT / (work(program) + 1), MOST_CALLS), 1)


def _compiler_options(program: Jaxpr, runs: float) -> dict[str, Any]:
    """XLA takes about 10 ms for each kernel, so small arrays get fewer and plainer ones."""
    if largest_array(program) > SMALL_BYTES:
        return {}
    is_worth_it = 4 * emitted_work(program) * runs > SAVING * length(program)
    options: dict[str, Any] = {"xla_backend_optimization_level": int(is_worth_it)}
    if longest_sum(program) <= SHORT_SUM:  # this pass makes two or three kernels of each sum
        options["xla_disable_hlo_passes"] = "tree_reduction_rewriter"
    return options


class _Code:
    """Compiled code. Pieces with the same text share one, for as long as any of them lives."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.executable: Any = None


_codes: weakref.WeakValueDictionary[bytes, _Code] = weakref.WeakValueDictionary()
_codes_lock = threading.Lock()


def _code_for(details: str, text: str) -> _Code:
    if "jax.const" in text or "callback" in text:  # the text names them but does not hold them
        return _Code()
    with _codes_lock:
        return _codes.setdefault(hashlib.sha256((details + text).encode()).digest(), _Code())


def _caching_every_piece() -> Any:
    """By default JAX's disk cache skips what compiles within a second, as nearly all pieces do."""
    return least_time_to_cache(0) if least_time_to_cache.value == 1 else contextlib.nullcontext()


class Program:
    """Equations that XLA compiles as one, when they are first needed."""

    def __init__(self, program: Jaxpr, runs: float, name: str = "piece") -> None:
        self.name = name  # for JAX's logs and profiles
        self.program, self.runs, self.lock = program, runs, threading.Lock()
        self.code = _Code()

    def compiled(self) -> Any:
        with self.lock:
            if self.code.executable is None:
                self.code = self._compile()
            return self.code.executable

    def _compile(self) -> _Code:
        run = jaxpr_as_fun(self.program)

        def piece(*arrays: Any) -> Any:
            return run(*arrays)

        piece.__name__ = self.name
        lowered = jax.jit(piece).lower(*types_of(self.program.invars))
        options = _compiler_options(self.program, self.runs)
        # The text omits unused arguments. With `keep_unused`, JAX would never free the code.
        is_used = dce_jaxpr(self.program, True)[1]
        details = f"{self.program.in_avals} {is_used} {self.program.out_avals} {options}"
        code = _code_for(details, lowered.as_text())
        with code.lock, _caching_every_piece():
            if code.executable is None:
                code.executable = lowered.compile(options)
        return code

    def run(self, arrays: Sequence[Any], job: Job, share: float) -> Sequence[Any]:
        results = jax.block_until_ready(self.compiled()(*arrays))
        job.advance(share)
        return results

    def programs(self) -> list["Program"]:
        return [self]

    def peak(self) -> int:
        memory = self.compiled().memory_analysis()
        # LAPACK's eigensolver takes two more matrices, which XLA does not know of.
        workspace = 2 * largest_array(self.program) * ("syevd" in self.compiled().as_text())
        return memory.temp_size_in_bytes + memory.output_size_in_bytes + workspace
