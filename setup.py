"""What colcon needs. Humble's setuptools does not read pyproject.toml."""

from pathlib import Path

from setuptools import find_packages, setup

DATA_DIRECTORY = "share/sightflock"


def list_files(pattern: str) -> list[str]:
    return sorted(map(str, Path().glob(pattern)))


setup(
    name="sightflock",
    version="0.1.0",
    python_requires=">=3.10",
    package_dir={"": "src"},
    packages=find_packages("src"),
    package_data={
        "sightflock": [
            *("py.typed", "policy/weights/*", "report/assets/*", "gazebo/templates/*"),
            "training/data/scenes.yaml",
            *(
                "ros/launch/*.xml",
                "ros/*.rviz",
                "ros/px4/px4_subset/*.in",
                "ros/px4/px4_subset/msg/*",
            ),
        ]
    },
    entry_points={"console_scripts": ["sightflock = sightflock.cli.main:main"]},
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/sightflock"]),
        (DATA_DIRECTORY, ["package.xml"]),
        (f"{DATA_DIRECTORY}/launch", list_files("launch/*.launch.py")),
        (f"{DATA_DIRECTORY}/config", list_files("config/*.yaml")),
        (f"{DATA_DIRECTORY}/config/px4", list_files("config/px4/*")),
        ("lib/sightflock", ["scripts/node"]),
    ],
)
