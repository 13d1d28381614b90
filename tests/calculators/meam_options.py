"""Every option and lattice of MEAM, as changes to the model in data/. LAMMPS's results are in meam.json."""

from tests.calculators.cases import DATA, MODELS
from tests.calculators.dialects import swap

NEIGHBOURS = {
    **{"fcc": 12, "bcc": 8, "hcp": 12, "dim": 1, "dia": 4},
    **{"dia3": 4, "lin": 2, "zig": 2, "tri": 2, "sc": 6},
}
ALLOYS = [*NEIGHBOURS, "b1", "c11", "l12", "b2", "ch4"]
SPACING = {"fcc": 0.707, "bcc": 0.866, "dia": 0.433, "dia3": 0.433}  # Of first neighbours, over `alat`.


def silicon_as(lattice):
    entry = swap("'dia' 4", f"'{lattice}' {NEIGHBOURS[lattice]}")
    return entry, swap("5.43", f"{2.35 / SPACING.get(lattice, 1):.3f}")


def silicon_ibar(ibar):
    return swap("1.1 0\n", f"1.1 {ibar}\n")


# So negative a t takes Gamma below -1.
NEGATIVE = swap("3.1 4.4 -1.7", "-9 -8 -6")
SECOND = "nn2(1,1)=1; Cmin(1,1,1)=0.3; Cmax(1,1,1)=2.9"
BENT = "theta(1,1)=115; theta(1,2)=109"
DEFAULTS = "Ec(1,2)=0; alpha(1,2)=0; re(1,2)=0; delta(1,2)=0.3"
# Lines to add to the parameter file, and edits of the library.
OPTIONS = {
    "none": ("",),
    **{
        line: (line,)
        for line in (
            *("augt1=0", "ialloy=1", "ialloy=2", "mixture_ref_t=1", "bkgd_dyn=1"),
            *("erose_form=1", "erose_form=2", "ialloy=1; mixture_ref_t=1", "ialloy=2; mixture_ref_t=1"),
            *("rc=3.2", "rc=7.5; Cmin(1,1,1)=0.1", "delr=0.01", "delr=2", "rho0(1)=0.7"),
            *(
                "re(1,1)=3.1",
                "re(1,1)=3.1; zbl(1,1)=0",
                "re(1,2)=6",
                "re(1,2)=3.3",
                "re(1,2)=3.3; zbl(2,1)=0",
            ),
            *("Ec(2,2)=3.1; alpha(2,2)=4.4", "lattce(2,2)='bcc'", "nn2(2,1)=0", "nn2(2,2)=0"),
            *("Cmax(1,2,1)=4.5", "Cmin(1,1,1)=2.8", "Cmin(1,2,1)=-0.5", "Cmin(1,2,1)=3"),
            "Cmax(1,2,1)=0.9; Cmax(1,2,2)=0.8; Cmin(1,2,1)=0.2; Cmin(1,2,2)=0.1",
            *(f"lattce(1,2)={x}; {DEFAULTS}" for x in ("b1", "l12", "c11")),
            *(f"lattce(1,2)={x}; nn2(1,2)={n}; {BENT}" for x in ALLOYS if x != "b1" for n in (0, 1)),
            *(f"lattce(1,2)={x}; ialloy={n}" for x in ("l12", "c11", "dia") for n in (1, 2)),
        )
    },
    **{
        f"silicon as {x}, {shell}": (f"{BENT}; {lines}", *silicon_as(x))
        for x in NEIGHBOURS
        for shell, lines in (("first", "nn2(1,2)=0"), ("second", SECOND))
    },
    "c11 with the other element twice": (f"lattce(1,2)=c11; {DEFAULTS}", *silicon_as("bcc")),
    **{f"ibar {x}": ("", silicon_ibar(x)) for x in (1, 3, 4)},
    **{f"ibar 3, {x}": (f"{x}=1", silicon_ibar(3)) for x in ("mixture_ref_t", "bkgd_dyn")},
    "ibar 0, negative": ("", NEGATIVE),
    "ibar 0, negative and smooth": ("gsmooth_factor=0.5", NEGATIVE),
    "ibar -5, negative": ("", NEGATIVE, silicon_ibar(-5)),
    "ibar -5, negative and linear": ("emb_lin_neg=1", NEGATIVE, silicon_ibar(-5)),
}


def copy_with(name, folder):
    """Put the two files in `folder`, and return the model, whose `build` takes that folder."""
    lines, *edits = OPTIONS[name]
    library = (DATA / "library.meam").read_text()
    for edit in edits:
        library = edit(library)
    (folder / "library.meam").write_text(library)
    (folder / "SiGe.meam").write_text((DATA / "SiGe.meam").read_text() + lines.replace("; ", "\n") + "\n")
    return MODELS["meam"]
