// The native half of engine/motion.py. Only tracker.cpp includes this, which spares the build a file of pybind11.
#pragma once

#include "../dynamics/coupling.hpp"
#include "module.hpp"

namespace ld::python {

// The arrays of an `engine.motion.Stretch`, some of which the steps write to.
class Stretch {
public:
    Stretch(py::handle given, int64_t atoms)
        : steps(given.attr("steps").cast<int64_t>()),
          positions_(writable(given.attr("positions"), 3 * atoms)),
          cell_(writable(given.attr("cell"), 9)) {
        momenta = writable(given.attr("momenta"), 3 * atoms);
        std::memcpy(surroundings.cell.data(), cell_, sizeof(Matrix));
        ensemble.timestep = given.attr("timestep").cast<double>();
        ensemble.masses = readable(given.attr("masses"), atoms);
        for (const py::handle indices : given.attr("constraints")) {
            Constraint& constraint = ensemble.constraints.emplace_back(Constraint{indices.is_none(), {}});
            if (!indices.is_none()) read_indices(indices, atoms, constraint.atoms);
        }
        if (const py::object bath = given.attr("bath"); !bath.is_none()) {
            ensemble.friction = reinterpret_cast<const Friction*>(readable(bath.attr("coefficients"), 5 * atoms));
            keys_.resize(steps);
            std::memcpy(keys_.data(), readable(bath.attr("seeds"), steps), steps * sizeof(double));
            ensemble.keys = keys_.data();
            ensemble.centered_noise = bath.attr("centered").cast<bool>();
        }
        read_chain(given.attr("thermostat"), surroundings.thermostat, chains_[0]);
        if (const py::object piston = given.attr("piston"); !piston.is_none()) {
            const bool isotropic = piston.attr("momenta").attr("size").cast<int>() == 1;
            ensemble.barostat = isotropic ? Barostat::isotropic : Barostat::flexible;
            ensemble.pressure = piston.attr("pressure").cast<double>();
            ensemble.cell_mass = piston.attr("mass").cast<double>();
            cell_momenta_ = writable(piston.attr("momenta"), isotropic ? 1 : 9);
            for (int k = 0; k < 9; ++k)
                surroundings.cell_momenta[k / 3][k % 3] = isotropic ? (k % 4 ? 0 : *cell_momenta_) : cell_momenta_[k];
            read_chain(piston.attr("thermostat"), surroundings.cell_thermostat, chains_[1]);
        }
        if (const py::object samples = given.attr("samples"); !samples.is_none()) {
            first_sample_ = samples.attr("first").cast<int64_t>();
            interval_ = samples.attr("interval").cast<int64_t>();
            if (first_sample_ < 0 || interval_ < 1) throw InputError("the samples of the heat flux are out of order");
            const int64_t count = (steps - first_sample_ + interval_ - 1) / interval_;
            samples_ = reinterpret_cast<HeatFlux*>(writable(samples.attr("parts"), 6 * count));
        }
    }

    // Where the heat flux after a step goes, if anywhere.
    HeatFlux* sample(int64_t step) const {
        const int64_t since = step - first_sample_;
        return samples_ && since >= 0 && since % interval_ == 0 ? samples_ + since / interval_ : nullptr;
    }

    // body(done) takes the steps and counts them. However it ends, the whole ones are stored and added to `total`.
    template <class Body>
    void take(const Run& run, int64_t& total, Body body) const {
        int64_t done = 0;
        const auto keep = [&] {
            if (done) run.store(positions_, momenta), store(run.surroundings());
            total += done;
        };
        try {
            body(done);
        } catch (const std::exception&) {
            keep();
            throw;
        }
        keep();
    }

    void store(const double* positions, const double* moved_momenta, int64_t atoms) const {
        std::copy_n(positions, 3 * atoms, positions_);
        std::copy_n(moved_momenta, 3 * atoms, momenta);
    }

    void store(const Surroundings& now) const {
        std::memcpy(cell_, now.cell.data(), sizeof(Matrix));
        if (cell_momenta_) {
            std::memcpy(cell_momenta_, now.cell_momenta.data(),
                        ensemble.barostat == Barostat::isotropic ? sizeof(double) : sizeof(Matrix));
        }
        store_chain(now.thermostat, chains_[0]);
        store_chain(now.cell_thermostat, chains_[1]);
    }

    const int64_t steps;
    double* momenta;
    Ensemble ensemble;
    Surroundings surroundings;

private:
    struct ChainArrays {
        double *positions, *momenta;
    };

    const double* readable(py::handle object, int64_t size) {
        held_.append(Doubles(py::reinterpret_borrow<py::object>(object)));
        const auto array = py::reinterpret_borrow<py::array>(held_[held_.size() - 1]);
        if (array.size() != size) throw InputError("an array of the dynamics has the wrong size");
        return static_cast<const double*>(array.data());
    }

    double* writable(py::handle object, int64_t size) {
        const double* const data = readable(object, size);
        if (!object.is(held_[held_.size() - 1]) || !py::reinterpret_borrow<py::array>(object).writeable())
            throw InputError("an array of the dynamics can't be written in place");
        return const_cast<double*>(data);
    }

    // As NumPy reads them: negative ones count from the end.
    static void read_indices(py::handle given, int64_t atoms, std::vector<int64_t>& indices) {
        const Array<int64_t> array(py::reinterpret_borrow<py::object>(given));
        indices.assign(array.data(), array.data() + array.size());
        for (int64_t& index : indices) {
            if (index < -atoms || index >= atoms) {
                throw InputError("FixAtoms fixes atom " + std::to_string(index) + ", but there are only " +
                                 std::to_string(atoms));
            }
            if (index < 0) index += atoms;
        }
    }

    void read_chain(const py::object& given, Chain& chain, ChainArrays& arrays) {
        if (given.is_none()) return;
        const auto length = static_cast<int64_t>(py::len(given.attr("masses")));
        const double* const masses = readable(given.attr("masses"), length);
        arrays = {writable(given.attr("positions"), length), writable(given.attr("momenta"), length)};
        for (int64_t j = 0; j < length; ++j) {
            if (!(masses[j] > 0)) {
                throw InputError(
                    "a Nosé–Hoover chain needs a temperature and a damping time above zero, and an atom that is free");
            }
            chain.links.push_back({arrays.positions[j], arrays.momenta[j], 1 / masses[j]});
        }
        chain.kT = given.attr("kT").cast<double>();
        chain.freedoms = given.attr("freedoms").cast<double>();
        chain.loops = given.attr("loops").cast<int>();
    }

    static void store_chain(const Chain& chain, ChainArrays arrays) {
        for (const Chain::Link& link : chain.links)
            *arrays.positions++ = link.position, *arrays.momenta++ = link.momentum;
    }

    py::list held_;
    double *positions_, *cell_, *cell_momenta_ = nullptr;
    std::vector<uint64_t> keys_;
    ChainArrays chains_[2] = {};
    HeatFlux* samples_ = nullptr;
    int64_t first_sample_ = 0, interval_ = 1;
};

// A run as Python holds it.
struct SharedRun {
    std::unique_ptr<Run> run;
    uint64_t results = 0;  // The serial number of the tracker's results that its last step gave.
    int64_t steps = 0;     // All that it has taken.
    Turns turns;
};

// A stretch whose atoms a device moves. No call changes the surroundings that it is given.
class Coupled {
public:
    Coupled(py::handle given, int64_t atoms) : stretch_(given, atoms), atoms_(atoms) {
        tensor::check_barostat(stretch_.ensemble, stretch_.surroundings);
        for (int64_t i = 0; i < atoms; ++i) tensor::check_atom(i, stretch_.ensemble.masses[i], stretch_.momenta + 3 * i);
    }

    Surroundings start() const { return stretch_.surroundings; }

    // The atoms that each constraint fixes, or None for the centre of mass.
    py::list constraints() const {
        py::list all;
        for (const Constraint& each : stretch_.ensemble.constraints)
            all.append(each.center_of_mass ? py::object(py::none()) : adopt(each.atoms));
        return all;
    }

    // The new surroundings, the factor for the momenta, and [5][3][3]: the two flows, and the new cell.
    py::tuple open(Surroundings around, const Matrix& squares, const Matrix& virial) const {
        const auto [scale, p, x] = tensor::Coupling{stretch_.ensemble, around, atoms_}.open(squares, virial);
        const Matrix all[] = {p.carried, p.driven, x.carried, x.driven, around.cell};
        return py::make_tuple(std::move(around), scale, Doubles(Shape{5, 3, 3}, all[0][0].data()));
    }

    py::tuple close(Surroundings around, const Matrix& squares, const Matrix& virial) const {
        const double scale = tensor::Coupling{stretch_.ensemble, around, atoms_}.close(squares, virial);
        return py::make_tuple(std::move(around), scale);
    }

    // In one call, so that Ctrl-C can't part the atoms from their count of steps.
    void store(SharedRun& shared, int64_t done, const Surroundings& around, const Doubles& positions,
               const Doubles& momenta) const {
        if (positions.size() != 3 * atoms_ || momenta.size() != 3 * atoms_)
            throw InputError("an array of the dynamics has the wrong size");
        stretch_.store(positions.data(), momenta.data(), atoms_);
        stretch_.store(around);
        shared.steps += done;
        shared.results = 0;
    }

private:
    const Stretch stretch_;
    const int64_t atoms_;
};

}  // namespace ld::python
