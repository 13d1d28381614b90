# julia emit.jl REPORT FUNCTION ARGUMENTS FILE...
#
# Runs the files, and writes a report in JSON. With no FUNCTION it lists their functions. Otherwise it has
# the LLVM IR of that one and of all that it calls, for ARGUMENTS such as "f8 i8 f8:2 f8*3": a float, an
# integer, a matrix and a tuple of three.
module Emit

const NUMBERS = Dict{String,Any}(
    "f8" => Float64, "f4" => Float32, "c16" => ComplexF64, "c8" => ComplexF32, "b1" => Bool,
    "i1" => Int8, "i2" => Int16, "i4" => Int32, "i8" => Int64,
    "u1" => UInt8, "u2" => UInt16, "u4" => UInt32, "u8" => UInt64,
)

# Text and bytes follow the JSON, which only says where they are. Escaping them would take seconds.
const APPENDIX = IOBuffer()

json(io, x::Integer) = print(io, x)
json(io, x::Symbol) = json(io, String(x))
function json(io, x::Union{String,Vector{UInt8}})
    print(io, x isa String ? "{\"#text\":[" : "{\"#bytes\":[", position(APPENDIX), ',')
    write(APPENDIX, x)
    print(io, position(APPENDIX), "]}")
end
function json(io, items::Union{Vector{Any},Dict})
    print(io, items isa Dict ? '{' : '[')
    for (i, item) in enumerate(items)
        i > 1 && print(io, ',')
        items isa Dict && print(io, '"', item.first, "\":")
        json(io, items isa Dict ? item.second : item)
    end
    print(io, items isa Dict ? '}' : ']')
end

# The user's functions by name. Those of a module inside are `Module.name`.
function functions!(found, home, prefix)
    for name in names(home; all=true)
        (isdefined(home, name) && !startswith(String(name), '#')) || continue
        value = getglobal(home, name)
        if value isa Module && value !== home && parentmodule(value) === home
            functions!(found, value, "$prefix$name.")
        elseif value isa Function && !(name in (:eval, :include))
            found["$prefix$name"] = value
        end
    end
    return found
end

# The files whose change would change the code: all that were included, and the sources of packages.
function sources()
    paths = Any[entry[2] for entry in Base._require_dependencies if !('\0' in entry[2])]
    for (package, origin) in Base.pkgorigins
        (origin.path === nothing || Base.is_stdlib(package)) && continue
        for (folder, _, files) in walkdir(dirname(origin.path)), file in files
            endswith(file, ".jl") && push!(paths, joinpath(folder, file))
        end
        project = something(Base.active_project(), "")
        manifest = isfile(project) ? Base.project_file_manifest_path(project) : nothing
        manifest === nothing || push!(paths, manifest)
    end
    return unique!(paths)
end

# What the entry does with the result, and its code: a number's, "void", "pointer", or those of a tuple.
function returning(type)
    code(T) = something(findfirst(==(T), NUMBERS), "")
    is_real(T) = T <: Real && code(T) != ""
    members = Base.uniontypes(type)
    (type === Union{} || type === Nothing) && return :(nothing), "void"
    if all(is_real, members)
        T = reduce(promote_type, members)
        return :($T(result)), code(T)
    end
    type <: Array && isconcretetype(type) && return :(Ptr{Cvoid}(pointer(result))), "pointer"
    is_tuple = type <: Union{Tuple,NamedTuple} && isconcretetype(type)
    if is_tuple && fieldcount(type) > 0 && all(is_real, fieldtypes(type))
        stores = [:(unsafe_store!(out, $exactly(result[$i]), $i)) for i in 1:fieldcount(type)]
        return :($(stores...); nothing), Any[code(T) for T in fieldtypes(type)]
    end
    return :(Base.donotdelete(result)), "?$type"
end

exactly(x::AbstractFloat) = Float64(x)
exactly(n::Integer) = -2^53 <= n <= 2^53 ? Float64(n) : throw(InexactError(:Float64, Float64, n))

function specialise(f, arguments, report)
    types, parameters, values = Any[], Any[], Any[]
    for (i, word) in enumerate(split(arguments))
        code, size = split(word * ":0", [':', '*'])
        T, size, name = NUMBERS[code], parse(Int, size), Symbol(:argument, i)
        push!(types, ':' in word ? Array{T,size} : '*' in word ? NTuple{size,T} : T)
        push!(parameters, :($name::$('*' in word ? Ptr{T} : types[end])))
        push!(values, '*' in word ? Expr(:tuple, (:(unsafe_load($name, $k)) for k in 1:size)...) : name)
    end
    report["types"] = join(types, ", ")
    if !hasmethod(f, Tuple{types...}; world=Base.get_world_counter())
        report["methods"] = Any[sprint(show, method) for method in methods(f)]
        return
    end
    method = which(f, Tuple{types...})
    report["names"] = Any[Base.method_argnames(method)[2:end-method.isva]...]
    report["place"] = Any[method.file, method.line]
    returned = Base.infer_return_type(f, Tuple{types...}; interp=interpreter(Base.get_world_counter()))
    report["throws"] = returned === Union{}
    finish, report["result"] = returning(returned)
    body = :(result = @inline $f($(values...)); $finish)
    entry = Core.eval(Module(), :(entry($(parameters...), out::Ptr{Float64}) = $body))
    signature = Tuple{typeof(entry),(parameter.args[2] for parameter in parameters)...,Ptr{Float64}}
    compile(signature, types, report)
end

# A function that has a `ccall` is compiled, not interpreted, so these have nothing else.
generate(handles, @nospecialize(instance), @nospecialize(source), options) = @ccall jl_get_llvmf_defn(
    handles::Ptr{Cvoid}, instance::Any, source::Any, false::Bool, true::Bool, options::Base.CodegenParams
)::Cvoid
printed(handles) =
    @ccall jl_dump_function_ir(handles::Ptr{Cvoid}, false::Bool, true::Bool, "none"::Ptr{UInt8})::Ref{String}
address(@nospecialize(object)) = @ccall jl_value_ptr(object::Any)::UInt
leave() = @ccall _exit(0::Cint)::Cvoid

# Julia would not specialise on a function that is only handed on, and dispatch on it later.
interpreter(world) =
    Base.Compiler.NativeInterpreter(world; opt_params=Base.Compiler.OptimizationParams(compilesig_invokes=false))

# Each function is a module of its own, with the positions of those that it calls.
function compile(signature, types, report)
    world = Base.get_world_counter()
    options = Base.CodegenParams(;
        track_allocations=false, code_coverage=false, prefer_specsig=true, debug_info_kind=Cint(2),
        debug_info_level=Cint(2), safepoint_on_entry=false, gcstack_arg=true, use_jlplt=false,
    )
    instances = Any[Base.specialize_method(Base._which(signature; world))]
    modules, objects = report["modules"], report["objects"] = Any[], Dict{String,Any}()
    tagged = [T for type in types if type <: Array for T in (Memory{eltype(type)}, type)]
    report["tags"] = Any[describe!(objects, string(address(T))) for T in tagged]
    report["nothing"] = describe!(objects, string(address(nothing)))
    for instance in instances
        source = Base.Compiler.typeinf_code(interpreter(world), instance, true)
        handles = Ref{NTuple{2,Ptr{Cvoid}}}((C_NULL, C_NULL))
        source === nothing || generate(handles, instance, source, options)
        text = handles[][2] == C_NULL ? "" : printed(handles)
        for found in eachmatch(r"alias ptr, inttoptr \(i64 (\d+) to ptr\)", text)
            describe!(objects, String(found[1]))
        end
        callees = Any[]
        for callee in (text == "" ? () : invoked(source))
            position = findfirst(known -> known === callee, instances)
            if position === nothing && length(instances) < 300
                position = length(push!(instances, callee))
            end
            position === nothing || push!(callees, position - 1)
        end
        push!(modules, Any[text, unique!(callees)])
    end
end

is_users(method) = Base.moduleroot(method.module) === Main

# These lead into Julia's runtime, by way of hundreds of functions.
const RUNTIME = (:print, :println, :show, :string, :print_to_string, :lock, :wait, :schedule, :format)

# The methods that are called on the way to a return. What only builds an exception is left out.
function invoked(source)
    blocks = Base.Compiler.compute_basic_blocks(source.code).blocks
    returns(block) = (last = source.code[block.stmts.stop]; last isa Core.ReturnNode && isdefined(last, :val))
    live = findall(returns, blocks)
    for i in live, before in blocks[i].preds
        before > 0 && !(before in live) && push!(live, before)
    end
    found = Any[]
    for i in live, statement in source.code[blocks[i].stmts.start:blocks[i].stmts.stop]
        Meta.isexpr(statement, :invoke) || continue
        callee = statement.args[1]
        callee = callee isa Core.CodeInstance ? Base.Compiler.get_ci_mi(callee) : callee
        is_runtime = callee.def.module === Threads || (callee.def.name in RUNTIME && !is_users(callee.def))
        is_runtime || push!(found, callee)
    end
    return found
end

spelt(object::Union{String,Symbol}) = object
spelt(binding::Core.Binding) = binding.globalref.name
spelt(type::DataType) = nameof(type)
spelt(object) = nameof(typeof(object))

# Code may compare the addresses of these, but not look inside.
function is_opaque(object)
    object isa Union{Array,Memory,Dict,Base.RefValue} && return false
    return ismutable(object) && Base.moduleroot(parentmodule(typeof(object))) in (Core, Base) || object isa Type
end

# The constant at an address, as bytes and the pointers among them. Its type's tag comes before it.
function describe!(objects, key)
    haskey(objects, key) && return key
    object = unsafe_pointer_to_objref(Ptr{Cvoid}(parse(UInt, key)))
    type = typeof(object)
    kind = object isa String ? "string" : object isa Core.Binding ? "binding" : "other"
    entry = objects[key] = Dict{String,Any}("text" => spelt(object), "kind" => kind)
    (is_opaque(object) || length(objects) > 100_000) && return key
    start, pointers = parse(UInt, key), Any[]
    tag = unsafe_load(Ptr{UInt}(start - 8)) & ~UInt(15)
    size = object isa Array ? 16 + 8ndims(object) : object isa Memory ? 16 : Core.sizeof(object)
    buffer = IOBuffer()
    write(buffer, UInt(0), tag)
    unsafe_write(buffer, Ptr{UInt8}(start), UInt(size))
    bytes = take!(buffer)
    tag >= 1024 && push!(pointers, Any[8, describe!(objects, string(address(type))), 0])
    if object isa Array
        memory = describe!(objects, string(address(object.ref.mem)))
        push!(pointers, Any[16, memory * ".data", Int(pointer(object) - pointer(object.ref.mem))], Any[24, memory, 0])
    elseif object isa Memory
        data, inside, T = UInt(pointer(object)), Any[], eltype(object)
        Base.isbitsunion(T) && return key
        for i in (isbitstype(T) ? () : 0:length(object)-1)
            follow!(objects, inside, T, data, i * Base.elsize(object), Base.allocatedinline(T))
        end
        content = unsafe_wrap(Array, Ptr{UInt8}(data), length(object) * Base.elsize(object))
        objects[key*".data"] =
            Dict{String,Any}("text" => "Memory", "kind" => "data", "bytes" => copy(content), "pointers" => inside)
        push!(pointers, Any[24, key * ".data", 0])
    else
        follow!(objects, pointers, type, start - 16, 16, true)
    end
    entry["bytes"], entry["pointers"] = bytes, pointers
    return key
end

function follow!(objects, pointers, type, start, at, is_inline)
    if !is_inline
        target = unsafe_load(Ptr{UInt}(start + at))
        target == 0 || push!(pointers, Any[at, describe!(objects, string(target)), 0])
    elseif type isa DataType && !isbitstype(type)
        for (i, field) in enumerate(fieldtypes(type))
            follow!(objects, pointers, field, start, at + Int(fieldoffset(type, i)), Base.allocatedinline(field))
        end
    end
end

# Compiling this script would take ten times as long as interpreting it. The user's files may need speed.
function set_compiling(is_on)
    at = fieldoffset(Base.JLOptions, Base.fieldindex(Base.JLOptions, :compile_enabled))
    unsafe_store!(Ptr{Int8}(cglobal(:jl_options) + at), is_on ? 1 : 3)
end

function main(path, name, arguments, files...)
    report = Dict{String,Any}()
    home = Core.eval(Main, :(module Model end))
    # Each function has a run of its own, and all must see the same `const weights = randn(3)`.
    for i in 0:4
        setfield!(current_task(), Symbol(:rngState, i), hash(i))
    end
    Base._track_dependencies[] = true
    set_compiling(true)
    try
        foreach(file -> Base.include(home, file), files)
    catch error
        set_compiling(false)
        while error isa LoadError && error.error isa LoadError
            error = error.error
        end
        error isa LoadError && (report["place"] = Any[error.file, error.line]; error = error.error)
        report["error"] = Base.invokelatest(sprint, showerror, error)
    end
    set_compiling(false)
    Base._track_dependencies[] = false
    found = Base.invokelatest(functions!, Dict{String,Any}(), home, "")
    report["functions"], report["sources"] = Any[keys(found)...], sources()
    if haskey(found, name) && !haskey(report, "error")
        Base.include(Main, joinpath(@__DIR__, "plain.jl"))
        specialise(found[name], arguments, report)
    end
    open(path, "w") do io
        json(io, report)
        write(io, '\n', take!(APPENDIX))
    end
    flush(stdout)
    leave()
end

end

v"1.12" <= VERSION < v"1.13-" || (println(stderr, "this is Julia $VERSION, but 1.12 is needed"); exit(1))
Emit.main(ARGS...)
