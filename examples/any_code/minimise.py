"""Minimise `loss(x, n)` by Newton's method: python minimise.py [rosenbrock.cpp | .rs | .f90]"""

import sys
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from libdescriptor import ad

loss = ad.load(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("rosenbrock.cpp")).loss
value_and_gradient, hessian_times = ad.value_and_grad(loss, wrt=0), ad.hvp(loss, wrt=0)

result = minimize(
    lambda x: value_and_gradient(x, len(x)),
    np.zeros(5),
    jac=True,
    hessp=lambda x, v: hessian_times(x, len(x), tangent=v),
    method="trust-ncg",
    tol=1e-10,
)
print("minimum at", result.x.round(6))
