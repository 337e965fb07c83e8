from pathlib import Path

from setuptools import find_packages, setup

# These folders sit at the top of the repository and install below `rlprep`.
FOLDERS = ("airflow_dags", "jobs", "pipelines", "schemas")
LINKS = [pattern for folder in FOLDERS for pattern in (f"rlprep.{folder}", f"rlprep.{folder}.*")]
PACKAGES = find_packages(include=["rlprep", "rlprep.*"], exclude=LINKS) + [
    f"rlprep.{name}" for name in find_packages(include=[f"{folder}*" for folder in FOLDERS])
]

EXTRAS = {
    # Without grpcio-status beside pyspark, importing Great Expectations ends the process.
    "spark": ["pyspark>=3.5", "grpcio-status"],
    "beam": ["apache-beam>=2.72"],
    "torch": ["torch>=2.2"],
    "pandas": ["pandas>=2.2"],
    "hf": ["datasets>=3.6", "huggingface-hub>=1.31"],
    "envlogger": ["llvmlite>=0.45", "protobuf>=5"],
    "rlds": ["google-crc32c>=1.5", "pillow>=11", "protobuf>=5"],
    "minari": ["h5py>=3.11", "pillow>=11"],
    "lerobot": ["av>=15.1", "pillow>=11"],
    "rllib": ["msgpack>=1.0"],
    "hdf5": ["h5py>=3.11"],
    "delta": ["boto3>=1.35", "deltalake>=1.7"],
    "iceberg": ["pyiceberg>=0.12"],
    "s3": ["boto3>=1.35", "obstore>=0.12"],
}
EXTRAS["all"] = sorted({package for packages in EXTRAS.values() for package in packages})
# d3rlpy pins an old Gymnasium, and TorchRL is tied to torch's version, so "all" has neither.
EXTRAS["d3rlpy"] = ["d3rlpy>=2.8"]
EXTRAS["torchrl"] = ["torchrl>=0.15"]
EXTRAS["airflow"] = ["apache-airflow>=3.3,<4", "apache-airflow-providers-apache-spark>=6,<7"]
EXTRAS["test"] = [
    *EXTRAS["all"],
    *EXTRAS["airflow"],
    "build",
    "flask",  # this and the next make moto a server, without the tools for its other services
    "flask-cors",
    "gcp-storage-emulator",
    "gymnasium>=1.1",
    "hypothesis",
    "moto[s3]",
    "psutil",
    "pyiceberg[sql-sqlite,pyiceberg-core]",
    "pytest",
    "pytest-xdist",
    "vw-estimators",
]
EXTRAS["lint"] = ["import-linter", "mypy", "ruff", "types-python-dateutil", "types-PyYAML"]
EXTRAS["bench"] = [*EXTRAS["spark"], *EXTRAS["hf"], "polars", "psutil"]

setup(
    name="rlprep",
    version="0.1.0",
    description="Turn raw logs of decisions into training data for offline RL, imitation and bandits",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",
    packages=PACKAGES,
    package_dir={f"rlprep.{folder}": folder for folder in FOLDERS},
    package_data={"": ["py.typed", "*.jinja", "*.css", "*.schema.json"]},
    install_requires=[
        "cloudpickle>=3",
        "duckdb>=2.0,<3",
        "filelock>=3.16",
        "great-expectations>=1.25,<2",
        "jinja2>=3.1",
        "jsonpickle>=4",
        "loky>=3.7",
        "numpy>=2.0",
        "orjson>=3.10",
        "pyarrow>=23",
        "pydantic>=2.11",
        "python-dateutil>=2.9",
        "pyyaml>=6",
        "rich>=13",
        "scipy>=1.13",
        "typer>=0.16",
        "xxhash>=3",
    ],
    extras_require=EXTRAS,
    entry_points={"console_scripts": ["rlprep = rlprep.jobs.cli:main"]},
)
