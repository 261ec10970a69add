"""Make the tables in src/gpusetup/data/compat from a folder of collected facts.

    .venv/bin/python scripts/make-compat.py FOLDER

FOLDER has one CSV file for each table below, with at least the columns named there and a `source`.
"""

import argparse
import csv
from pathlib import Path

OUTPUT = Path(__file__).parents[1] / "src/gpusetup/data/compat"
# Each table's columns; `ours=theirs` renames one.
TABLES = {
    "tensorflow": "version os device python_min python_max python27 compiler build_tool cuda cudnn",
    "pytorch": "version python_min python_max python27 cuda cudnn status "
    "compute_capability=compute_capabilities",
    "jax": "version python_min cuda=cuda_min cudnn=cudnn_min compute_capability=min_compute_capability",
    "onnxruntime": "version cuda=cuda_built cuda_min cudnn=cudnn_linux cudnn_major default=default_package",
    "cuda-driver": "release cuda branch=driver_branch driver=toolkit_driver_linux "
    "min_driver=minor_compat_linux driver_windows=toolkit_driver_windows "
    "min_driver_windows=minor_compat_windows",
    "cuda-arch": "cuda compute_capability=compute_capabilities",
    "cuda-gcc": "cuda max_gcc max_clang",
    "cudnn-cuda": "cudnn cuda compute_capability=min_compute_capability basis=capability_basis",
    "driver-arch": "architecture compute_capability=compute_capabilities first_cuda last_cuda "
    "last_branch=last_driver_branch open_modules",
    "gpus": "name architecture compute_capability pci_ids=pci_device_ids last_branch=last_driver_branch",
    "nsight-compute": "version cuda=cuda_release min_driver compute_capability=min_compute_capability",
}


def write_table(name: str, rows: list[list[str]]) -> None:
    with (OUTPUT / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)
    print(f"{name}.csv: {len(rows) - 1} rows")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder

    numbers: dict[str, str] = {}  # each source is written once, and rows cite it by number
    for name, columns in TABLES.items():
        ours = [column.partition("=")[0] for column in columns.split()]
        theirs = [column.rpartition("=")[2] for column in columns.split()]
        rows = {}
        with (folder / f"{name}.csv").open(newline="", encoding="utf-8") as file:
            for row in csv.DictReader(file):
                if "alpha" not in row.get("version", ""):
                    cited = (numbers.setdefault(one, str(len(numbers))) for one in row["source"].split("; "))
                    rows[tuple(row[column] for column in theirs)] = " ".join(cited)
        write_table(name, [[*ours, "source"], *([*cells, cited] for cells, cited in rows.items())])
    write_table("sources", [["source"], *([source] for source in numbers)])


if __name__ == "__main__":
    main()
