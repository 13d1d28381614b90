// libdescriptor.engine._runtime. Only the engine calls it, and checks the arrays' shapes first.
#include "module.hpp"

namespace ld::python {
namespace {

void translate(std::exception_ptr thrown) {
    const auto raise = [](const char* name, const auto&... arguments) {
        const py::object type = py::module_::import("libdescriptor.errors").attr(name);
        PyErr_SetObject(type.ptr(), type(arguments...).ptr());
    };
    try {
        if (thrown) std::rethrow_exception(thrown);
    } catch (const InputError& error) {
        raise("InputError", error.what());
    } catch (const KernelError& error) {
        raise("KernelError", error.what(), error.kind);
    }
}

}  // namespace

PYBIND11_MODULE(_runtime, module) {
    py::register_local_exception_translator(translate);
    module.def("default_threads", default_threads);
    module.def("simd", [] { return simd().name; });
    module.def("select_simd", select_simd);
    define_lists(module);
    define_relax(module);
    define_programs(module);
    define_tracker(module);
}

}  // namespace ld::python
