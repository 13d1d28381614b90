softplus(x) = log1p(exp(x))
