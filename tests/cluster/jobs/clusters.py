"""Two real Slurm clusters behind clients that take --clusters.

The real option needs an accounting database. These clients do as its manual says: they send the
request to the cluster named, sbatch adds `;name` to the id, and squeue prints a heading.
"""

import os
import shlex

_CLIENT = """#!/bin/bash
cluster=${{SLURM_CLUSTERS-}} words=()
if [[ {client} == sbatch ]]; then
    directive=$(sed -n 's/^#SBATCH --clusters=//p' "${{@: -1}}")
    cluster=${{SLURM_CLUSTERS:-${{SBATCH_CLUSTERS:-$directive}}}}
    sed -i '/^#SBATCH --clusters=/d' "${{@: -1}}"
fi
unset SLURM_CLUSTERS SBATCH_CLUSTERS
while (($#)); do
    case $1 in
    --clusters=*) cluster=${{1#*=}} ;;
    -M) cluster=$2 && shift ;;
    *) words+=("$1") ;;
    esac
    shift
done
[[ $cluster ]] || exec {home} "${{words[@]}}"
[[ $cluster == north ]] || {{ echo "No cluster '$cluster' known by database." >&2 && exit 1; }}
output=$({north} "${{words[@]}}") || exit
case {client} in
sbatch) echo "$output;north" ;;
squeue) printf 'CLUSTER: north\\n%s\\n' "$output" ;;
esac
"""


def connect_both(home, north, folder, monkeypatch):
    """This process then belongs to `home`, and reaches the other with --clusters=north."""
    home.connect(monkeypatch)
    folder.mkdir()
    for client in ("sbatch", "squeue", "scancel"):
        ways = {"home": home.command([client]), "north": north.command([client])}
        text = _CLIENT.format(client=client, **{k: shlex.join(v) for k, v in ways.items()})
        (folder / client).write_text(text)
        (folder / client).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
