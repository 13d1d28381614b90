function loss(x, stiffness=100.0)
    sum(stiffness * (x[i+1] - x[i]^2)^2 + (1 - x[i])^2 for i in 1:length(x)-1)
end

function relax!(y, x, rate)
    @. y = x * exp(-rate)
    return y
end
