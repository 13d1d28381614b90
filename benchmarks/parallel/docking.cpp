// The score of a ligand in many poses beside a protein, as a sum over all pairs of their atoms.
// The gradient is by the poses, and by the place and the charge of every atom.
#include "harness.hpp"

constexpr double CUTOFF = 8, SOFTENING = 0.5, COULOMB = 14.4;

struct Atom {
    double x, y, z, charge, radius;
};

struct Pose {
    double yaw, pitch, roll, x, y, z;
};

static Atom placed(const Atom& atom, const Pose& pose) {
    const double x = std::cos(pose.yaw) * atom.x - std::sin(pose.yaw) * atom.y;
    const double y = std::sin(pose.yaw) * atom.x + std::cos(pose.yaw) * atom.y;
    const double z = std::cos(pose.pitch) * atom.z - std::sin(pose.pitch) * x;
    return {std::cos(pose.pitch) * x + std::sin(pose.pitch) * atom.z + pose.x,
            std::cos(pose.roll) * y - std::sin(pose.roll) * z + pose.y,
            std::sin(pose.roll) * y + std::cos(pose.roll) * z + pose.z, atom.charge, atom.radius};
}

// A soft repulsion where the atoms overlap, and a Coulomb term that fades out at the cutoff.
static double pair_energy(const Atom& a, const Atom& b) {
    const double x = a.x - b.x, y = a.y - b.y, z = a.z - b.z;
    const double distance = std::sqrt(x * x + y * y + z * z + SOFTENING);
    const double overlap = std::max(a.radius + b.radius - distance, 0.0);
    const double fading = std::max(1 - distance * (1 / CUTOFF), 0.0);
    return overlap * overlap + COULOMB * a.charge * b.charge * fading * fading / distance;
}

// `numbers` holds the protein's atoms, then the ligand's, and then the poses.
static double score(const double* numbers, int protein_atoms, int ligand_atoms, int pose_count) {
    const Atom *protein = (const Atom*)numbers, *ligand = protein + protein_atoms;
    const Pose* poses = (const Pose*)(ligand + ligand_atoms);
    pose_count /= ranks, poses += pose_count * rank;
    double total = 0;
#pragma omp parallel for reduction(+ : total)
    for (int p = 0; p < pose_count; ++p) {
        double energy = 0;
        for (int l = 0; l < ligand_atoms; ++l) {
            const Atom atom = placed(ligand[l], poses[p]);
#pragma omp simd reduction(+ : energy)
            for (int k = 0; k < protein_atoms; ++k) energy += pair_energy(atom, protein[k]);
        }
        total += energy;
    }
    return sum_over_ranks(total);
}

// The arguments are the counts of the protein's atoms, the ligand's atoms, the poses, and the rounds of timing.
int main(int, char** arguments) {
    const int protein = std::atoi(arguments[1]), ligand = std::atoi(arguments[2]), poses = std::atoi(arguments[3]);
    const auto random = [](double size) { return size * (2 * drand48() - 1); };
    Array numbers;
    for (int i = 0; i < protein + ligand; ++i) {
        const double size = i < protein ? 12 : 3;
        numbers.insert(numbers.end(), {random(size), random(size), random(size), random(0.5), 1.5 + random(0.3)});
    }
    for (int p = 0; p < poses; ++p)
        numbers.insert(numbers.end(), {random(3), random(3), random(3), random(8), random(8), random(8)});
    measure(
        numbers, std::atoi(arguments[4]), [&](const double* x) { return score(x, protein, ligand, poses); },
        [&](const double* x, double* bar) { __enzyme_autodiff((void*)score, x, bar, protein, ligand, poses); });
}
