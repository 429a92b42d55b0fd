import subprocess
import sys

STRESS = """
import threading, jax, jax.numpy as jnp, numpy as np
from mtpjax.core import linalg

roots = np.random.default_rng(0).normal(size=(16, 120, 240))
matrices, other = jnp.array(roots @ roots.swapaxes(1, 2)), jnp.ones((600, 600))

def several_batches(matrices, other):
    found = []
    for k in range(6):  # the large sums move each batch onto a thread of the pool
        a = matrices + jnp.exp(other * k / 9).sum() * 1e-9
        found.append(linalg.eigh(a)[0] if k % 2 else linalg.solve_triangular(linalg.cholesky(a), a))
    return sum(part.mean() for part in found)

program = jax.jit(jax.value_and_grad(several_batches))
results = [program(matrices, other)]
def repeat():
    results.extend([float(program(matrices, other)[0]) for _ in range(5)])

threads = [threading.Thread(target=repeat) for _ in range(3)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
print(len(results))
"""


def test_batches_of_factorisations_in_many_threads_do_not_hang():
    """In jaxlib 0.10, as many such batches as there are cores waited for one another for ever."""
    output = subprocess.check_output([sys.executable, "-c", STRESS], text=True, timeout=120)
    assert output.strip() == "16"
