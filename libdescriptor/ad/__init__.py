"""Any compiled function, and its derivatives, on NumPy arrays.

module = ad.load("model.cpp", "util.c")
module.loss(x, len(x))
ad.grad(module.loss, wrt=0)(x, len(x))
"""

from libdescriptor.ad.loading import load
from libdescriptor.ad.module import Function, Module
from libdescriptor.ad.transforms import evaluate, grad, hvp, jvp, value_and_grad, vjp

__all__ = ["Function", "Module", "evaluate", "grad", "hvp", "jvp", "load", "value_and_grad", "vjp"]
