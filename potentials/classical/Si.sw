# UNITS: metal
# Silicon, from Stillinger and Weber, Phys. Rev. B 31, 5262 (1985), equation 2.7.
# The paper's energy unit, 50 kcal/mol, is taken as 2.1683 eV, and its length unit is 2.0951 angstrom.
#
# i j  k   epsilon  sigma   a    lambda  gamma  costheta0        A            B             p  q  tol
Si  Si Si  2.1683   2.0951  1.8  21      1.2    -0.333333333333  7.049556277  0.6022245584  4  0  0
