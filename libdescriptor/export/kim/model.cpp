// The routines that the KIM API calls.
//
// A kernel is any code, so nothing is known of its parameters' dimensions. It therefore always works in eV
// and Å, and positions and results are converted on their way in and out.
#include "model.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "KIM_ModelHeaders.hpp"
#include "errors.hpp"
#include "evaluate.hpp"

namespace ld {
namespace {

namespace argument = KIM::COMPUTE_ARGUMENT_NAME;

struct Model {
    size_t level;
    int threads;
    double length, energy;           // One Å and one eV, in the simulator's units.
    std::vector<double> parameters;  // The simulator writes here, and then calls Refresh.
    std::vector<double> followed;    // The parameters that `programs` were made from.
    std::vector<Program> programs;
    std::vector<Program> watchful;   // The same, but they throw outside the training data. There may be none.
    std::atomic<bool> warned{false};
    double influence;
};

// Kept with the compute arguments, since a simulator may run several sets of them at once.
struct Storage {
    NeighborList list;
    Workspace workspace;
    Buffer<int32_t> centers;
    Buffer<double> positions, energies, virials;
};

void check(int failed, const std::string& what) {
    if (failed) throw InputError("the KIM API could not " + what);
}

// Runs a routine's body, and turns exceptions into KIM's error code.
template <class Handle, class Body>
int guarded(const Handle* handle, Body body) {
    std::string cause;
    try {
        body();
        return false;
    } catch (const std::bad_alloc&) {
        cause = "out of memory";
    } catch (const std::exception& error) {
        cause = error.what();
    }
    handle->LogEntry(KIM::LOG_VERBOSITY::error, cause, __LINE__, "model.cpp");
    // Simulators report only that a routine failed, and many ranks share one kim.log.
    std::fprintf(stderr, "KIM model %s: %s\n", contents().name, cause.c_str());
    return true;
}

template <class Kept, class Handle>
Kept* kept_by(const Handle* handle) {
    void* buffer = nullptr;
    handle->GetModelBufferPointer(&buffer);
    return static_cast<Kept*>(buffer);
}

int thread_count() {
    const char* text = std::getenv("LIBDESCRIPTOR_KIM_THREADS");
    if (!text || !*text) return 1;
    char* end;
    const long threads = std::strtol(text, &end, 10);
    if (*end || threads < 1 || threads > 4096)
        throw InputError(std::string("LIBDESCRIPTOR_KIM_THREADS must be from 1 to 4096, not '") + text + "'");
    // KIM unloads this library with its last model, but the pool's threads would still be running its code.
    Dl_info self;
    if (threads > 1 && !(dladdr(&contents(), &self) && dlopen(self.dli_fname, RTLD_NOW | RTLD_NODELETE)))
        return 1;
    return static_cast<int>(threads);
}

// Makes the programs and the neighbour list's reach follow the parameters.
template <class Handle>
void follow_parameters(Model& model, Handle* handle) {
    // KIM wants these pointers even if the rest fails. Centres alone need lists.
    static const int no_ghost_lists = true;
    handle->SetInfluenceDistancePointer(&model.influence);
    handle->SetNeighborListPointers(1, &model.influence, &no_ghost_lists);

    // ASE refreshes at every step, and `prepare` may be slow.
    if (!model.programs.empty() && model.parameters == model.followed) return;
    // ASE also ignores a refusal here, so Compute must refuse too.
    model.programs.clear();
    model.programs = programs_for(model.parameters, model.level);
    if (!contents().watches.empty() && !model.warned) {
        std::vector<double> watching = model.parameters;
        for (const int place : contents().watches) watching[place] = 0;
        model.watchful = programs_for(watching, model.level);
    }
    model.followed = model.parameters;
    model.influence = model.programs[0].reach * model.length;
}

template <class T>
T* pointer_to(const KIM::ModelComputeArguments* arguments, KIM::ComputeArgumentName name) {
    T* pointer = nullptr;
    if (arguments->GetArgumentPointer(name, &pointer)) check(true, "give " + name.ToString());
    return pointer;
}

void check_species(const int* species, int atoms) {
    const auto present = [=](int code) { return std::count(species, species + atoms, code) > 0; };
    for (const std::vector<int>& group : contents().uncovered) {
        if (!std::all_of(group.begin(), group.end(), present)) continue;
        std::string names;
        for (const int code : group)
            names += (names.empty() ? "" : " with ") + std::string(contents().species[code]);
        throw InputError("the potential's file has no entries for " + names);
    }
}

// A user's kernel may count on this limit. The simulator's skin is not ours, so it is left out.
void check_count(int atom, const NeighborList::Row& row, const double* positions, double cutoff) {
    const double* const center = positions + 3 * int64_t{atom};
    const int64_t within = std::count_if(row.neighbors, row.neighbors + row.count, [=](int64_t other) {
        const double* const p = positions + 3 * other;
        return std::hypot(p[0] - center[0], p[1] - center[1], p[2] - center[2]) < cutoff;
    });
    if (within <= contents().max_neighbors) return;
    throw InputError("atom " + std::to_string(atom) + " has " + std::to_string(within) +
                     " neighbours, but the model was exported with max_neighbors=" +
                     std::to_string(contents().max_neighbors) + ". Are the lengths in the right unit?");
}

void take_neighbors(const Model& model, const KIM::ModelComputeArguments* arguments, int atoms,
                    Storage& storage) {
    const int* const contributing = pointer_to<const int>(arguments, argument::particleContributing);
    const int* const species = pointer_to<const int>(arguments, argument::particleSpeciesCodes);
    const double* positions = pointer_to<const double>(arguments, argument::coordinates);
    check_species(species, atoms);
    if (model.length != 1) {
        double* const converted = storage.positions.reserve(3 * int64_t{atoms});
        for (int64_t k = 0; k < 3 * int64_t{atoms}; ++k) converted[k] = positions[k] / model.length;
        positions = converted;
    }
    int32_t* const centers = storage.centers.reserve(atoms);
    int32_t count = 0;
    for (int atom = 0; atom < atoms; ++atom) {
        if (contributing[atom]) centers[count++] = atom;
    }
    const int64_t most = contents().max_neighbors;
    storage.list.give(atoms, positions, species, count, centers, [&](int32_t center) {
        NeighborList::Row row;
        if (arguments->GetNeighborList(0, centers[center], &row.count, &row.neighbors))
            check(true, "give a neighbour list");
        if (row.count > most) check_count(centers[center], row, positions, model.programs[0].reach);
        return row;
    });
}

// KIM's order is xx, yy, zz, yz, zx, xy, and its sign is that of ∂E/∂ε.
void store_virial(const double* matrix, double scale, double* voigt) {
    constexpr int rows[6] = {0, 1, 2, 1, 2, 0}, columns[6] = {0, 1, 2, 2, 0, 1};
    for (int k = 0; k < 6; ++k)
        voigt[k] = 0.5 * scale * (matrix[3 * rows[k] + columns[k]] + matrix[3 * columns[k] + rows[k]]);
}

// From what a watchful program threw. The simulator's users number atoms otherwise, so it gives the position.
void warn(const std::string& thrown, const KIM::ModelComputeArguments* arguments) {
    const char* const at = std::strstr(thrown.c_str(), "atom ");
    const long atom = at ? std::strtol(at + 5, nullptr, 10) : 0;
    const double* const x = pointer_to<const double>(arguments, argument::coordinates) + 3 * atom;
    const std::string text = "ExtrapolationWarning: atom " + std::to_string(atom) + ", at (" + show(x[0]) + ", " +
                             show(x[1]) + ", " + show(x[2]) + "), is outside the model's training data" +
                             thrown.substr(thrown.rfind(": ")) +
                             ". Energies and forces there may be wrong. This warning is given only once";
    arguments->LogEntry(KIM::LOG_VERBOSITY::warning, text, __LINE__, "model.cpp");
    std::fprintf(stderr, "KIM model %s: %s\n", contents().name, text.c_str());
}

// Calls run(programs). An error that only the watchful programs give is their signal.
template <class Run>
void run_watchfully(Model& model, const KIM::ModelComputeArguments* arguments, Run run) {
    if (model.watchful.empty() || model.warned) return run(model.programs);
    try {
        run(model.watchful);
    } catch (const KernelError& error) {
        run(model.programs);
        if (!model.warned.exchange(true)) warn(error.what(), arguments);
    }
}

void compute_outputs(Model& model, const KIM::ModelComputeArguments* arguments, Storage& storage) {
    if (model.programs.empty()) throw InputError("the last change of parameters was refused: set valid ones");
    const int atoms = *pointer_to<const int>(arguments, argument::numberOfParticles);
    double* const energy = pointer_to<double>(arguments, argument::partialEnergy);
    double* const energies = pointer_to<double>(arguments, argument::partialParticleEnergy);
    double* const virial = pointer_to<double>(arguments, argument::partialVirial);
    double* const virials = pointer_to<double>(arguments, argument::partialParticleVirial);
    take_neighbors(model, arguments, atoms, storage);

    const int64_t count = storage.list.centers;
    double sum, strain_gradient[9];
    Request request;
    request.sums = &sum;  // Also unasked, since an energy that isn't finite is an error.
    request.gradient = pointer_to<double>(arguments, argument::partialForces);
    request.gradient_scale = -model.energy / model.length;
    if (energies) request.values = storage.energies.reserve(count);
    if (virial) request.strain_gradient = strain_gradient;
    if (virials) request.center_virials = storage.virials.reserve(9 * count);
    run_watchfully(model, arguments, [&](const std::vector<Program>& programs) {
        Team team(model.threads);
        evaluate(programs, storage.list, request, team, storage.workspace);
    });

    if (energy) *energy = model.energy * sum;
    if (virial) store_virial(strain_gradient, model.energy, virial);
    if (energies) std::fill_n(energies, atoms, 0.0);
    if (virials) std::fill_n(virials, 6 * int64_t{atoms}, 0.0);
    for (int64_t center = 0; (energies || virials) && center < count; ++center) {
        const int64_t atom = storage.centers[center];
        if (energies) energies[atom] = model.energy * storage.energies[center];
        if (virials) store_virial(&storage.virials[9 * center], model.energy, virials + 6 * atom);
    }
}

int compute(const KIM::ModelCompute* handle, const KIM::ModelComputeArguments* arguments) {
    return guarded(
        handle, [=] { compute_outputs(*kept_by<Model>(handle), arguments, *kept_by<Storage>(arguments)); });
}

int refresh(KIM::ModelRefresh* handle) {
    return guarded(handle, [=] { follow_parameters(*kept_by<Model>(handle), handle); });
}

int destroy(KIM::ModelDestroy* handle) {
    delete kept_by<Model>(handle);
    return false;
}

int create_arguments(const KIM::ModelCompute*, KIM::ModelComputeArgumentsCreate* handle) {
    return guarded(handle, [=] {
        for (const auto& name :
             {argument::partialEnergy, argument::partialForces, argument::partialParticleEnergy,
              argument::partialVirial, argument::partialParticleVirial}) {
            check(handle->SetArgumentSupportStatus(name, KIM::SUPPORT_STATUS::optional),
                  "take " + name.ToString());
        }
        handle->SetModelBufferPointer(new Storage);
    });
}

int destroy_arguments(const KIM::ModelCompute*, KIM::ModelComputeArgumentsDestroy* handle) {
    delete kept_by<Storage>(handle);
    return false;
}

void set_routines(KIM::ModelCreate* handle) {
    namespace routine = KIM::MODEL_ROUTINE_NAME;
    const auto set = [=](KIM::ModelRoutineName name, auto* function) {
        auto* const erased = reinterpret_cast<KIM::Function*>(function);
        check(handle->SetRoutinePointer(name, KIM::LANGUAGE_NAME::cpp, true, erased),
              "take " + name.ToString());
    };
    set(routine::Compute, compute);
    set(routine::ComputeArgumentsCreate, create_arguments);
    set(routine::ComputeArgumentsDestroy, destroy_arguments);
    set(routine::Destroy, destroy);
    if (!contents().published.empty()) set(routine::Refresh, refresh);
}

void set_units(KIM::ModelCreate* handle, KIM::LengthUnit length, KIM::EnergyUnit energy, Model& model) {
    const auto charge = KIM::CHARGE_UNIT::unused;
    const auto temperature = KIM::TEMPERATURE_UNIT::unused;
    const auto time = KIM::TIME_UNIT::unused;
    // KIM takes the erg for 10⁷ J. Going by way of the joule stays right if that is ever mended.
    const bool ergs = energy == KIM::ENERGY_UNIT::erg;
    const auto through = ergs ? KIM::ENERGY_UNIT::J : energy;
    const auto factor = [&](double length_power, double energy_power) {
        double result = 1;
        check(handle->ConvertUnit(KIM::LENGTH_UNIT::A, KIM::ENERGY_UNIT::eV, charge, temperature, time,
                                  length, through, charge, temperature, time, length_power, energy_power, 0,
                                  0, 0, &result),
              "convert the units");
        return result;
    };
    model.length = length == KIM::LENGTH_UNIT::A ? 1 : factor(1, 0);
    model.energy = energy == KIM::ENERGY_UNIT::eV ? 1 : factor(0, 1) * (ergs ? 1e7 : 1);
    check(handle->SetUnits(length, energy, charge, temperature, time), "take the units");
}

void create(KIM::ModelCreate* handle, KIM::LengthUnit length, KIM::EnergyUnit energy) {
    const Contents& all = contents();
    auto model = std::make_unique<Model>();
    model->level = choose_level();
    model->threads = thread_count();
    model->parameters.assign(all.parameters, all.parameters + all.parameter_count);
    check(handle->SetModelNumbering(KIM::NUMBERING::zeroBased), "take the numbering");
    set_units(handle, length, energy, *model);
    set_routines(handle);
    for (int code = 0; code < static_cast<int>(all.species.size()); ++code) {
        const std::string symbol = all.species[code];
        check(handle->SetSpeciesCode(KIM::SpeciesName(symbol), code), "take the species " + symbol);
    }
    for (const Published& entry : all.published) {
        check(handle->SetParameterPointer(entry.size, &model->parameters[entry.begin], entry.name,
                                          entry.description),
              std::string("publish the parameter ") + entry.name);
    }
    follow_parameters(*model, handle);
    if (std::getenv("LIBDESCRIPTOR_KIM_VERBOSE")) {
        std::fprintf(stderr, "KIM model %s: level %s, lanes %d, threads %d\n", all.name, all.levels[model->level],
                     model->programs[0].width, model->threads);
    }
    handle->SetModelBufferPointer(model.release());
}

}  // namespace
}  // namespace ld

extern "C" int libdescriptor_model_create(KIM::ModelCreate* const handle, const KIM::LengthUnit length,
                                          const KIM::EnergyUnit energy, KIM::ChargeUnit, KIM::TemperatureUnit,
                                          KIM::TimeUnit) {
    return ld::guarded(handle, [=] { ld::create(handle, length, energy); });
}
