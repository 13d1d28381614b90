# A made-up alloy for tests. Every pair differs, one has a tol, and some exponents are fractions.
#        epsilon sigma a    lambda gamma costheta0 A    B    p   q   tol
Si Si Si 2.2     2.1   1.8  21     1.2   -0.33     7.0  0.60 4   0   0
Ge Ge Ge 1.9     2.2   1.75 31     0.9   -0.30     7.3  0.65 4.5 0.5 0.004
Si Ge Ge 2.0     2.15  1.85 25     1.1   -0.35     6.9  0.62 5   1   0
Ge Si Si 2.0     2.15  1.85 27     1.3   -0.28     6.9  0.62 5   1   0
Si Si Ge 2.1     0     0    23     0     -0.36     0    0    0   0   0
Si Ge Si 2.1     0     0    23     0     -0.36     0    0    0   0   0
Ge Ge Si 1.95    0     0    29     0     -0.31     0    0    0   0   0
Ge Si Ge 1.95    0     0    29     0     -0.31     0    0    0   0   0
