# Plain versions of what Base does with the bits of floats, with recursion or with BLAS. They replace
# Base's own in this one process, once the user's files have run.
module Plain

const Real2 = Union{Float32,Float64}

outside(x) = throw(DomainError(x))

const DOMAINS = (
    log=:(x < 0), log2=:(x < 0), log10=:(x < 0), log1p=:(x < -1), acosh=:(x < 1),
    asin=:(abs(x) > 1), acos=:(abs(x) > 1), atanh=:(abs(x) > 1),
    sin=:(abs(x) > floatmax(x)), cos=:(abs(x) > floatmax(x)), tan=:(abs(x) > floatmax(x)),
)

for (T, suffix, bits) in ((Float64, "", 64), (Float32, "f", 32))
    libm(name, arguments...) =
        :(ccall($("extern $name$suffix"), llvmcall, $T, ($(map(_ -> T, arguments)...),), $(arguments...)))
    for name in (:exp, :exp2, :exp10, :expm1, :atan, :sinh, :cosh, :tanh, :asinh, :cbrt, keys(DOMAINS)...)
        @eval @inline Base.$name(x::$T) = $(get(DOMAINS, name, false)) ? outside(x) : $(libm(name, :x))
    end
    for name in (:exp, :exp2, :exp10)
        @eval @inline Base.FastMath.$(Symbol(name, :_fast))(x::$T) = $name(x)
    end
    @eval begin
        @inline Base.atan(y::$T, x::$T) = $(libm(:atan2, :y, :x))
        @inline Base.hypot(x::$T, y::$T) = $(libm(:hypot, :x, :y))
        @inline Base.hypot(x::$T, y::$T, z::$T, rest::$T...) = hypot(hypot(x, y), z, rest...)
        @inline Base.rem2pi(x::$T, ::RoundingMode{:Nearest}) = atan(sincos(x)...)
        @inline Base.mod2pi(x::$T) = (r = rem2pi(x, RoundNearest); r < 0 ? r + 2 * $T(pi) : r)
        @inline Base.rem(x::$T, y::$T) = $(libm(:fmod, :x, :y))
        @inline Base.rem(x::$T, y::$T, ::RoundingMode{:Nearest}) = $(libm(:remainder, :x, :y))
        @inline Base.mod(x::$T, y::$T) = (r = rem(x, y); (r < 0 < y) | (y < 0 < r) ? r + y : r)
        @inline Base.fma(x::$T, y::$T, z::$T) = Core.Intrinsics.fma_float(x, y, z)
        @inline Base.sincos(x::$T) = sin(x), cos(x)
        @inline Base.ldexp(x::$T, n::Integer) =
            ccall($("extern ldexp$suffix"), llvmcall, $T, ($T, Cint), x, clamp(n, -100_000, 100_000) % Cint)
        @inline Base.:^(x::$T, y::$T) = (x < 0) & (y > floor(y)) ? outside(x) : $(libm(:pow, :x, :y))
        @inline Base.:^(x::$T, n::Integer) =
            -32 <= n <= 32 ? ccall($("llvm.powi.f$bits.i32"), llvmcall, $T, ($T, Int32), x, n % Int32) :
            $(libm(:pow, :x, :($T(n))))
        @inline Base.sincospi(x::$T) = turned(x, $T(1 / 2), $T(pi))
        @inline Base.sinpi(x::$T) = sincospi(x)[1]
        @inline Base.cospi(x::$T) = sincospi(x)[2]
        @inline Base.tanpi(x::$T) = /(sincospi(x)...)
        @inline Base.sind(x::$T) = turned(x, $T(90), $T(pi / 180))[1]
        @inline Base.cosd(x::$T) = turned(x, $T(90), $T(pi / 180))[2]
    end
end

# Sine and cosine in a unit of which a right angle has `right`. They are exact at its multiples.
@inline function turned(x, right, unit)
    within = rem(x, 4right)
    abs(x) > floatmax(x) && outside(x)
    turns = round(within / right)
    s, c = sincos((within - turns * right) * unit)
    k = unsafe_trunc(Int, ifelse(isnan(turns), zero(x), turns))
    return ifelse(k & 2 == 0, 1, -1) * ifelse(k & 1 == 0, s, c),
           ifelse((k + 1) & 2 == 0, 1, -1) * ifelse(k & 1 == 0, c, s)
end

@inline function block(f::F, op::G, A, from, to) where {F,G}
    value = Base.mapreduce_first(f, op, @inbounds A[from])
    for i in from+1:to
        value = op(value, f(@inbounds A[i]))
    end
    return value
end

# Blocks keep most of the accuracy of Base's pairwise sums.
function Base.mapreduce_impl(
    f::F, op::G, A::Base.AbstractArrayOrBroadcasted, from::Integer, to::Integer, size::Int
) where {F,G}
    value = block(f, op, A, from, min(from + 1023, to))
    for i in 1:(to-from)>>10
        value = op(value, block(f, op, A, from + 1024i, min(from + 1024i + 1023, to)))
    end
    return value
end

function Base._mapreduce(f::F, op::G, ::IndexLinear, A::Base.AbstractArrayOrBroadcasted) where {F,G}
    indices = LinearIndices(A)
    isempty(indices) && return Base.mapreduce_empty_iter(f, op, A, Base.IteratorEltype(A))
    return Base.mapreduce_impl(f, op, A, first(indices), last(indices), 1024)
end

# `y .= f.(x)` copies `x` if the two overlap.
overlapping() = throw(ArgumentError("the two sides of this broadcast overlap, which needs a copy"))
@inline Base.unalias(to, A::AbstractArray) = Base.mightalias(to, A) ? overlapping() : A

const LinearAlgebra = Base.maybe_root_module(
    Base.PkgId(Base.UUID("37e2e46d-f89d-539d-b4ee-838fcccc9c8e"), "LinearAlgebra")
)

LinearAlgebra === nothing || @eval begin
    const Strided = Union{StridedVecOrMat{T},$(LinearAlgebra.AdjOrTrans){T,<:StridedVecOrMat}} where {T<:Real2}

    mismatch() = throw(DimensionMismatch())

    @inline function $LinearAlgebra.dot(
        x::$(LinearAlgebra.StridedVecLike){T}, y::$(LinearAlgebra.StridedVecLike){T}
    ) where {T<:Real2}
        length(x) == length(y) || mismatch()
        total = zero(T)
        for i in 1:length(x)
            total += @inbounds x[i] * y[i]
        end
        return total
    end

    @inline $LinearAlgebra.norm1(x::Union{Array{T},StridedVector{T}}) where {T<:Real2} = sum(abs, x)

    function $LinearAlgebra.norm2(x::Union{Array{T},StridedVector{T}}) where {T<:Real2}
        squares = sum(abs2, x)
        sqrt(floatmin(T)) < squares < floatmax(T) && return sqrt(squares)
        return foldl(hypot, x; init=zero(T))
    end

    function $LinearAlgebra.mul!(C::StridedVecOrMat{T}, A::Strided{T}, B::Strided{T}) where {T<:Real2}
        (size(C, 1), size(C, 2), size(A, 2)) == (size(A, 1), size(B, 2), size(B, 1)) || mismatch()
        (Base.mightalias(C, A) || Base.mightalias(C, B)) && throw(ArgumentError("mul! would overwrite a factor"))
        fill!(C, zero(T))
        for j in 1:size(B, 2), k in 1:size(B, 1), i in 1:size(A, 1)
            @inbounds C[i, j] += A[i, k] * B[k, j]
        end
        return C
    end
end

end
