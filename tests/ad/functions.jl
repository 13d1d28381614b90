using LinearAlgebra
include("included.jl")

const WEIGHTS = [1.0 2.0 0.5; 3.0 -4.0 0.25]
struct Spring
    stiffness::Float64
    lengths::Vector{Float64}
end
const SPRING = Spring(2.5, [0.1, 0.2, 0.3])

@noinline distance(a, b) = sqrt(sum(abs2, a .- b))
column(A, j) = (A[1, j], A[2, j])
nested(x, n) = n == 0 ? x : sin(nested(x, n - 1)) * x

function energy(A::Matrix, x::AbstractVector{<:Real}, (a, b), n::Int; scale=2.0)
    total = sum(x) * prod(x) + maximum(x) + sum(abs2, view(x, 2:3)) + sum(v^3 for v in x) + nested(x[1], n)
    for j in axes(A, 2), i in 1:j-1
        r = distance(column(A, i), column(A, j))
        total += a * r^-6 + b * softplus(r) + SPRING.stiffness * (r - SPRING.lengths[j])^2 * WEIGHTS[i, j]
    end
    return scale * total + dot(x, x) + norm(A)
end

function maths!(y, x::Vector{T}) where {T}
    a, b = x
    y .= (
        exp(a), exp2(a), exp10(a), expm1(a), log(a), log2(a), log10(a), log1p(a), log(b, a), sqrt(a), cbrt(a),
        sin(a), cos(a), tan(a), asin(a), acos(a), atan(a), atan(a, b), sinh(a), cosh(a), tanh(a), asinh(a),
        acosh(b), atanh(a), hypot(a, b), a^b, a^7, b^40, 2^a, sinpi(b), cospi(b), sind(100b),
    )
    return y
end

function more_maths(a, b)
    z = exp(complex(a, b)) / complex(b, 1)
    return (cosd(100b), rem(b, a), mod(-b, a), abs(-a), min(a, b), clamp(b, 0, a), fma(a, b, a), sec(a),
            (@fastmath exp(a * b)), evalpoly(a, (1, 2, b)), abs(z), imag(z), floor(Int, b))
end

function layer!(y, W, x, bias)
    mul!(y, W, x)
    @. y = tanh(y + bias)
    y[1] > 0.999 && error("saturated")
    for i in 1:2
        @inbounds y[i] *= log(x[i+1])
    end
    return y
end

function decay(rate, steps)
    y = (1.0, 0.0)
    for _ in 1:steps
        y = y .+ (1 / steps) .* (y[2], -rate * sin(y[1]))
    end
    return y[1]
end

gain = 2.0
const SCRATCH = zeros(3)

function allocates(x)
    first = x[1]
    squares = x .^ 2
    return first + sum(squares)
end
uses_a_global(x) = gain * x
dispatches(x) = Any[sin, cos][x > 0 ? 1 : 2](x)
keeps_state(x) = (SCRATCH[1] += x)
talks(x) = (println(x); x)
draws(x) = x * rand()
returns_text(x) = x > 0 ? :up : :down
calls_c(x) = x > 5 ? ccall((:erf, "libm.so.6"), Float64, (Float64,), x) : x
