"""Values must outlast a thread's first look at a library's thread-local variables, which allocates."""

import os
import re
import subprocess
import sys
from pathlib import Path

from libdescriptor.compiler.backend.machine import Program
from libdescriptor.compiler.backend.target import TARGETS

COUNTING = """
@"a count" = thread_local global double 0.0
@other = internal thread_local global double 0.0
define double @f(double %x, i1 %which) {
"the start":
  br i1 %which, label %one, label %two
one:
  %call = call ptr @llvm.threadlocal.address.p0(ptr @"a count")
  store volatile double %x, ptr %call
  br label %two
two:
  %q = tail call align 8 ptr @llvm.threadlocal.address.p0(ptr align 8 @other)
  %y = load volatile double, ptr %q
  %z = fadd double %x, %y
  ret double %z
}
"""
SOURCE = """
#include <math.h>
_Thread_local double history[40];
double noted(double x, double y) { history[(int)y] = x; return x * y; }
double loss(const double* x, int n, double scale) {
    double sum = 0;
    for (int i = 0; i + 1 < n; ++i) sum += scale * sin(x[i]) * x[i + 1];
    return sum;
}
"""
ON_NEW_THREADS = """
from concurrent.futures import ThreadPoolExecutor
import sys, numpy as np
from libdescriptor import ad

module, x = ad.load(sys.argv[1]), np.array([0.3, 0.5])
with ThreadPoolExecutor(1) as pool:
    assert pool.submit(module.noted, 2.5, 3.0).result() == 7.5
with ThreadPoolExecutor(1) as pool:
    found = pool.submit(ad.vjp(module.loss), x, 2, 2.0, 3.0).result()
np.testing.assert_allclose(found, [3 * np.cos(0.3), 6 * np.sin(0.3)], rtol=1e-14)
"""


def test_no_vector_register_is_live_across_the_lookup():
    assembly = Program(COUNTING, TARGETS["x86-64-v4"]).assembly()
    callers = [x for x in assembly.split(".Lfunc_end") if "__tls_get_addr" in x]
    assert len(callers) == 2 and not any(re.search(r"%[xyz]mm", x) for x in callers)


def test_the_first_call_on_a_thread(tmp_path):
    """This setting of glibc's makes each malloc fill its block, through the vector registers."""
    (source := tmp_path / "first.c").write_text(SOURCE)
    environment = os.environ | {"MALLOC_PERTURB_": "191", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    command = [sys.executable, "-c", ON_NEW_THREADS, source]
    subprocess.run(command, env=environment, cwd=Path(__file__).parents[3], check=True)
