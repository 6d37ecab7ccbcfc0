import argparse
import platform
from importlib.metadata import version

from bayesml.numerics.threads import CORES
from benchmarks import page, targets
from benchmarks.harness import compared, run_apart
from benchmarks.jobs import JOBS

# By name: the heading of a table, and the module that measures its rows.
STUDIES = {
    "small-tables": ("Small tables", "small_tables"),
    "memory": ("Memory", "memory"),
    "calls": ("The widest gaps", "calls"),
}
VERSIONS = (
    "jax numpy scikit-learn glum numpyro nutpie smurff myfm scikit-surprise lightgbm xgboost ngboost gpboost bambi"
)

parser = argparse.ArgumentParser(description="Time bayesml beside its peers, and rewrite docs/benchmarks.md.")
parser.add_argument("names", nargs="*", default=[""], help=f"prefixes of: {', '.join([*JOBS, *STUDIES])}")
wanted = tuple(parser.parse_args().names)

software = ", ".join(f"{name} {version(name)}" for name in VERSIONS.split())
machine = {"cores": CORES, "system": f"{platform.system()} {platform.machine()}", "Python": platform.python_version()}
page.write_table("Method", [machine | {"packages": software}])
for name in filter(lambda name: name.startswith(wanted), JOBS):
    measured = list(compared(name, JOBS[name]))
    print(page.markdown(measured), flush=True)
    rows = [row for row in page.read_table("All figures") if row["job"] in JOBS and row["job"] != name] + measured
    page.write_table("All figures", sorted(rows, key=lambda row: list(JOBS).index(row["job"])))
    page.write_table("Targets", list(targets.standing(page.read_table("All figures"))) or page.read_table("Targets"))
for heading, module in (study for name, study in STUDIES.items() if name.startswith(wanted)):
    page.write_table(heading, measured := run_apart(module))
    print(page.markdown(measured), flush=True)
