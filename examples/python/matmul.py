"""A matrix product as a tensor expression, with a schedule that keeps a tile of sums in registers."""

import kernway
import numpy as np
from kernway import expr

program = expr.Program()
A, B = program.input("A", np.float32, ["m", "d"]), program.input("B", np.float32, ["d", "n"])
k = program.axis("k", A.shape[1])
C = program.compute("C", [A.shape[0], B.shape[1]], lambda i, j: expr.sum(A[i, k] * B[k, j], k))
program.output(C)

loops = program.on_cpu(C)
io, jo, ii, ji = loops.tile("i", "j", loops.knob(6, 4), 16)
loops.reorder(jo, io, k, ii, ji)
loops.unroll(ii)
loops.vectorize(ji)
loops.parallel(jo)
loops.cache_read(B).compute_at(loops, jo)
print(program)

a, b = np.random.default_rng(0).standard_normal((2, 200, 200), np.float32)
print("matches numpy:", np.allclose(kernway.load(program)(A=a, B=b)["C"], a @ b, atol=1e-3))
