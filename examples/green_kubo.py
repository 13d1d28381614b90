"""Silicon's thermal conductivity at 1,000 K, by the Green–Kubo formula: κ = ∫ <J(0) J(t)> dt / (V k T²).

It takes about half a minute, and writes green_kubo.png. For a figure to publish, take more runs, and check
that a larger cell and a longer window give the same.
"""

import matplotlib.pyplot as plt
import numpy as np
from ase import units
from ase.build import bulk
from ase.constraints import FixCom
from scipy.integrate import cumulative_trapezoid
from scipy.signal import correlate

from libdescriptor import EnzymeSW
from libdescriptor.dynamics import Langevin, VelocityVerlet

KELVIN, RUNS, STEPS, INTERVAL = 1000, 6, 55_000, 4
PICOSECOND = 1000 * units.fs
TIMESTEP, WINDOW = 3 * units.fs, 40 * PICOSECOND
WATTS_PER_METRE_KELVIN = units.J / units.s / units.m

atoms = bulk("Si", a=5.447, cubic=True).repeat(4)  # 216 atoms would give only about 30 W/(m K).
atoms.calc = EnzymeSW()
rng = np.random.default_rng(0)
times = np.arange(0, WINDOW, INTERVAL * TIMESTEP)

curves = []
for _ in range(RUNS):
    # The thermostat draws a new state, and is then taken away: its friction would scatter the phonons.
    atoms.set_constraint(FixCom())
    Langevin(atoms, TIMESTEP, temperature_K=KELVIN, friction=2 / PICOSECOND, fixcm=False, rng=rng).run(2000)
    atoms.set_constraint()

    dynamics = VelocityVerlet(atoms, TIMESTEP)
    record = dynamics.record_heat_flux(INTERVAL)
    dynamics.run(STEPS)

    flux, lags = record.values, np.arange(len(times))
    products = np.mean([correlate(axis, axis)[len(flux) - 1 + lags] for axis in flux.T], axis=0)
    integral = cumulative_trapezoid(products / (len(flux) - lags), times, initial=0)
    curves.append(integral / (atoms.get_volume() * units.kB * KELVIN**2) / WATTS_PER_METRE_KELVIN)

mean, error = np.mean(curves, axis=0), np.std(curves, axis=0, ddof=1) / np.sqrt(RUNS)
result = f"κ = {mean[-1]:.0f} ± {error[-1]:.0f} W/(m K) at {KELVIN} K"
print(result)

picoseconds = times / PICOSECOND
plt.plot(picoseconds, np.transpose(curves), color="0.8", linewidth=0.8)
plt.fill_between(picoseconds, mean - error, mean + error, alpha=0.3, zorder=2, label="Standard error")
plt.plot(picoseconds, mean, label=f"Mean of {RUNS} runs")
plt.xlabel("Upper limit of the integral (ps)")
plt.ylabel("Thermal conductivity (W/(m K))")
plt.title(f"Silicon, Stillinger–Weber: {result}")
plt.legend()
plt.savefig("green_kubo.png", dpi=120)
