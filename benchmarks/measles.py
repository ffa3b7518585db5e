"""The posterior of deployments/measles for some seeds: python -m benchmarks.measles 0 1."""

import sys
import tempfile
import time
from pathlib import Path

from prefect_ensemble import Study, posterior

STUDY = Path(__file__).parents[1] / "deployments/measles/study.yaml"


def main(seeds: list[str]) -> None:
    print("| seed | particles | log evidence | beta, 90% | rho, 90% | s |\n" + "|---" * 6 + "|")
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            began, study = time.monotonic(), Study.from_file(STUDY, [f"seed={seed}"])
            result = posterior(study, f"{folder}/measles.zarr", workers=2)
        beta, rho = (result.parameters[name] for name in ("beta", "rho"))
        print(
            f"| {seed} | {result.particles} "
            f"| {result.log_evidence:.2f} ± {result.log_evidence_error:.2f} "
            f"| {beta.q05:.1f} to {beta.q95:.1f} | {rho.q05:.3f} to {rho.q95:.3f} "
            f"| {time.monotonic() - began:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:] or list("01234"))
