"""Entropic optimal transport: cost, solver and implicit gradient. Knows nothing of labels.

A problem has a cost C (m, n), row weights a (m,) and column weights b (n,). Its solution is the plan P (m, n), with
dual potentials f (m,) and g (n,). A row's *shares* are its entries of P divided by their sum, and a *reduced cost*
is C - g. A plan is *wide* when its rows spread over many columns, and *sharp* when it is nearly a matching.

The compiled back ends are imported lazily: a process on a GPU never loads Numba, and Triton may be missing.
"""
